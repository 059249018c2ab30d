package pki

import (
	"crypto"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"time"
)

// An imagined certificate lets a job be rehearsed with no key at hand. It has no signed
// part, which no parsed certificate lacks, so nothing from a host can pass for one.

// IsImagined tells such a certificate. Its key has no type.
func IsImagined(cert *x509.Certificate) bool { return cert.RawTBSCertificate == nil }

// ImagineKey is a public key that depends on the label alone.
func ImagineKey(label string) crypto.PublicKey {
	sum := sha256.Sum256([]byte(label))
	return ed25519.PublicKey(sum[:])
}

// ImagineLeaf is what Issue would return, in about its size.
func ImagineLeaf(ca *x509.Certificate, identity Identity, public crypto.PublicKey, now time.Time) *x509.Certificate {
	const keyAndFraming = 700
	leaf := leafTemplate(ca, identity, now)
	leaf.PublicKey, leaf.RawIssuer, leaf.Signature = public, ca.RawSubject, ca.RawSubjectPublicKeyInfo
	fields := fmt.Append(nil, identity.CommonName, identity.Names, public, now.UnixNano())
	leaf.Raw = slices.Concat(fields, leaf.Signature, make([]byte, keyAndFraming))
	return leaf
}

// ImagineCA is what NewCA would return. The label stands for its key.
func ImagineCA(commonName, label string, validity time.Duration, now time.Time) *x509.Certificate {
	return ImagineRenewal(&x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, RawSubject: []byte(commonName), RawIssuer: []byte(commonName), IsCA: true, Version: 3,
		PublicKey: ImagineKey(label), RawSubjectPublicKeyInfo: []byte(label),
	}, validity, now)
}

// ImagineRenewal is what Renew would return.
func ImagineRenewal(ca *x509.Certificate, validity time.Duration, now time.Time) *x509.Certificate {
	renewed := *ca
	renewed.NotBefore, renewed.NotAfter = now.Add(-Backdate), now.Add(validity)
	renewed.RawTBSCertificate, renewed.Signature = nil, ca.RawSubjectPublicKeyInfo
	renewed.Raw = fmt.Append(nil, ca.RawSubjectPublicKeyInfo, now.UnixNano())
	return &renewed
}
