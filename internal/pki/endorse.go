package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
)

// Endorse has the key of an old certificate name its successor. Certificates are
// public, so only this shows that the one who asks for a renewal is its holder.
func Endorse(old crypto.Signer, next KeyID) ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: string(next)}}, old)
}

// Endorses reports whether the proof is from Endorse, for these two keys.
func Endorses(proof []byte, old, next KeyID) bool {
	public, err := RequestedKey(proof)
	if err != nil || KeyIDOf(public) != old {
		return false
	}
	request, err := x509.ParseCertificateRequest(proof)
	return err == nil && request.Subject.CommonName == string(next)
}
