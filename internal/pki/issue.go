package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"time"
)

// Backdate lets a new certificate work at once on a host whose clock is behind.
const Backdate = 15 * time.Minute

// Identity is all that a leaf says about its holder. It never comes from a request.
type Identity struct {
	CommonName   string
	Organization []string
	// RawSubject, if set, is a whole subject that a renewal keeps. The two fields above then only describe it.
	RawSubject []byte `json:",omitempty"`
	Names      Names
	Usages     []x509.ExtKeyUsage
	Validity   time.Duration
	// IsCA is for a request to an outside signer. Issue makes only leaves.
	IsCA bool `json:",omitempty"`
}

// Subject is the subject in the usual notation.
func (i Identity) Subject() string {
	return pkix.Name{CommonName: i.CommonName, Organization: i.Organization}.String()
}

// CA is a certificate with its key.
type CA struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// LeafEnd is when a leaf issued now would end: never after its CA, which may be nil.
func LeafEnd(ca *x509.Certificate, validity time.Duration, now time.Time) time.Time {
	end := now.Add(validity).Truncate(time.Second)
	if ca != nil && ca.NotAfter.Before(end) {
		return ca.NotAfter
	}
	return end
}

// Issue signs a leaf for the public key.
func (ca CA) Issue(identity Identity, public crypto.PublicKey, now time.Time) (*x509.Certificate, error) {
	if !now.Before(ca.Cert.NotAfter) {
		return nil, fmt.Errorf("the CA expired on %s", Date(ca.Cert.NotAfter))
	}
	template := leafTemplate(ca.Cert, identity, now)
	// Go prefers the CA's own identifier. This serves a CA that has none, since
	// without one a verifier cannot tell two CAs of the same name apart.
	template.AuthorityKeyId = keyIdentifier(ca.Cert)
	if _, isRSA := public.(*rsa.PublicKey); isRSA {
		template.KeyUsage |= x509.KeyUsageKeyEncipherment
	}
	return create(template, ca.Cert, public, ca.Key)
}

func leafTemplate(ca *x509.Certificate, identity Identity, now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: identity.CommonName, Organization: identity.Organization},
		RawSubject:            identity.RawSubject,
		NotBefore:             now.Add(-Backdate),
		NotAfter:              LeafEnd(ca, identity.Validity, now),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           identity.Usages,
		BasicConstraintsValid: true,
	}
	for _, name := range identity.Names {
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, name)
		}
	}
	return template
}

// NewCA makes a self-signed CA.
func NewCA(commonName string, spec KeySpec, validity time.Duration, now time.Time) (CA, error) {
	key, err := NewKey(spec)
	if err != nil {
		return CA{}, err
	}
	return NewCAFor(commonName, key, validity, now)
}

// NewCAFor is NewCA for a key that exists.
func NewCAFor(commonName string, key crypto.Signer, validity time.Duration, now time.Time) (CA, error) {
	return selfSign(&x509.Certificate{Subject: pkix.Name{CommonName: commonName}}, key, validity, now)
}

// Renew gives a root CA new dates under the same name, key and constraints, so its leaves stay valid.
func (ca CA) Renew(validity time.Duration, now time.Time) (CA, error) {
	template := &x509.Certificate{RawSubject: ca.Cert.RawSubject, SubjectKeyId: keyIdentifier(ca.Cert)}
	for _, extension := range ca.Cert.Extensions {
		// The authority key identifier may name the old serial.
		if extension.Id.String() != "2.5.29.35" {
			template.ExtraExtensions = append(template.ExtraExtensions, extension)
		}
	}
	return selfSign(template, ca.Key, validity, now)
}

func selfSign(template *x509.Certificate, key crypto.Signer, validity time.Duration, now time.Time) (CA, error) {
	template.NotBefore, template.NotAfter = now.Add(-Backdate), now.Add(validity)
	template.IsCA, template.BasicConstraintsValid = true, true
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign | x509.KeyUsageDigitalSignature
	cert, err := create(template, template, key.Public(), key)
	return CA{Cert: cert, Key: key}, err
}

func keyIdentifier(ca *x509.Certificate) []byte {
	if len(ca.SubjectKeyId) > 0 {
		return ca.SubjectKeyId
	}
	sum := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
	return sum[:20]
}

func create(template, parent *x509.Certificate, public crypto.PublicKey, key crypto.Signer) (*x509.Certificate, error) {
	der, err := x509.CreateCertificate(rand.Reader, template, parent, public, key)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// NewRequest makes a signing request that proves possession of the key and claims nothing.
func NewRequest(key crypto.Signer) ([]byte, error) {
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
}

// RequestedKey checks a request's signature and returns its key, ignoring whatever else it claims.
func RequestedKey(der []byte) (crypto.PublicKey, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, fmt.Errorf("the signing request is damaged: %w", err)
	}
	if key, isRSA := request.PublicKey.(*rsa.PublicKey); isRSA && key.N.BitLen() > 16384 {
		return nil, errors.New("the signing request's key exceeds the limit of 16384 bits")
	}
	if tooShort(request.PublicKey) {
		return nil, errors.New("the signing request's key is too short for TLS")
	}
	if err := request.CheckSignature(); err != nil {
		return nil, fmt.Errorf("the signing request was not made with its own key: %w", err)
	}
	return request.PublicKey, nil
}
