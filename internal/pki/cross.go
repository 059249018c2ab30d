package pki

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"time"
)

// Successor makes the self-signed CA that replaces old, under its name.
func Successor(old *x509.Certificate, key crypto.Signer, validity time.Duration, now time.Time) (CA, error) {
	template := &x509.Certificate{RawSubject: old.RawSubject, DNSNames: old.DNSNames}
	// OpenSSL tells two CAs of one name apart by their key identifiers, and kubeadm wrote none before 2020.
	// An intermediate's name belongs to its issuer's hierarchy.
	if len(old.SubjectKeyId) == 0 || !SignedBy(old, old) {
		template.RawSubject = nil
		template.Subject = pkix.Name{CommonName: old.Subject.CommonName, SerialNumber: now.UTC().Format("20060102150405")}
	}
	return selfSign(template, key, validity, now)
}

// CrossSign certifies another CA's name and key. One of that CA's leaves, followed by the result, verifies under either CA.
func (ca CA) CrossSign(other *x509.Certificate, now time.Time) (*x509.Certificate, error) {
	return create(&x509.Certificate{
		RawSubject: other.RawSubject, SubjectKeyId: keyIdentifier(other), AuthorityKeyId: keyIdentifier(ca.Cert),
		NotBefore: now.Add(-Backdate), NotAfter: other.NotAfter,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}, ca.Cert, other.PublicKey, ca.Key)
}

// ImagineCrossSigned is what CrossSign would return.
func ImagineCrossSigned(ca, other *x509.Certificate, now time.Time) *x509.Certificate {
	cross := *other
	cross.NotBefore, cross.RawTBSCertificate = now.Add(-Backdate), nil
	cross.RawIssuer, cross.Signature = ca.RawSubject, ca.RawSubjectPublicKeyInfo
	cross.Raw = append([]byte("cross-signed "), other.Raw...)
	return &cross
}
