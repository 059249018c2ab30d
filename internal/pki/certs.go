// Package pki parses, compares and issues certificates and keys. It does no
// I/O and reads no clock. It parses with the same library as etcd, so what it
// accepts is what etcd accepts.
package pki

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// MaxCerts bounds the certificates in one file.
const MaxCerts = 500

// ErrTooMany is returned for a file with more than MaxCerts certificates.
var ErrTooMany = fmt.Errorf("more than the limit of %d certificates", MaxCerts)

const certBlock = "CERTIFICATE"

// Certs is the content of a certificate file: a leaf and its chain, or a bundle of CAs.
type Certs []*x509.Certificate

// ParseCerts returns the certificates in PEM data, passing over keys and text.
// With an error it still returns those that could be read.
func ParseCerts(data []byte) (Certs, error) { return parse(data, false) }

// ParseBundle is ParseCerts for a CA file, where any other PEM block stops etcd from starting.
func ParseBundle(data []byte) (Certs, error) { return parse(data, true) }

func parse(data []byte, onlyCerts bool) (Certs, error) {
	var certs Certs
	var fault error
	if rest, found := bytes.CutPrefix(data, []byte("\ufeff")); found && bytes.HasPrefix(rest, []byte("-----")) {
		data, fault = rest, errors.New("a byte order mark hides its first block from etcd")
	}
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certBlock && !onlyCerts {
			continue
		}
		if len(certs) == MaxCerts {
			return nil, ErrTooMany
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			fault = errors.New("it holds a PEM block that is not a valid certificate")
			continue
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 && fault == nil {
		fault = errors.New("it holds no PEM certificate")
	}
	return certs, fault
}

// Leaf is the first certificate, or nil.
func (c Certs) Leaf() *x509.Certificate {
	if len(c) == 0 {
		return nil
	}
	return c[0]
}

// PEM encodes the certificates as a file.
func (c Certs) PEM() []byte {
	var data []byte
	for _, cert := range c {
		data = append(data, pem.EncodeToMemory(&pem.Block{Type: certBlock, Bytes: cert.Raw})...)
	}
	return data
}

// Has reports whether exactly this certificate is among them.
func (c Certs) Has(cert *x509.Certificate) bool { return slices.ContainsFunc(c, cert.Equal) }

// HasCA reports whether the CA, or a renewal of it, is among them.
func (c Certs) HasCA(ca *x509.Certificate) bool {
	return slices.ContainsFunc(c, func(other *x509.Certificate) bool { return SameCA(ca, other) })
}

// Unique drops repeats, as a TLS server's pool does.
func (c Certs) Unique() Certs {
	var unique Certs
	for _, cert := range c {
		if !unique.Has(cert) {
			unique = append(unique, cert)
		}
	}
	return unique
}

// Issuer returns the CA among cas that the leaf chains to, or nil. It goes by
// signature, because every Kubespray CA is named etcd-ca.
func (c Certs) Issuer(cas Certs) *x509.Certificate {
	for i, cert := range c {
		if i > 0 && (!cert.IsCA || !SignedBy(c[i-1], cert)) {
			break
		}
		for _, ca := range cas {
			if SignedBy(cert, ca) {
				return ca
			}
		}
	}
	return nil
}

// Pool is the certificates as trust anchors.
func (c Certs) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range c {
		pool.AddCert(cert)
	}
	return pool
}

// DER is the certificates as TLS sends them.
func (c Certs) DER() [][]byte {
	ders := make([][]byte, len(c))
	for i, cert := range c {
		ders[i] = cert.Raw
	}
	return ders
}

// MarshalJSON encodes the certificates as a list of DER.
func (c Certs) MarshalJSON() ([]byte, error) { return json.Marshal(c.DER()) }

// UnmarshalJSON reverses MarshalJSON.
func (c *Certs) UnmarshalJSON(data []byte) error {
	var ders [][]byte
	if err := json.Unmarshal(data, &ders); err != nil {
		return err
	}
	if len(ders) > MaxCerts {
		return ErrTooMany
	}
	*c = nil
	for _, der := range ders {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return err
		}
		*c = append(*c, cert)
	}
	return nil
}

// Key is the ID of the leaf's key, or "" if there is no leaf.
func (c Certs) Key() KeyID {
	if len(c) == 0 {
		return ""
	}
	return KeyIDOf(c.Leaf().PublicKey)
}

// SignedBy reports whether ca signed cert. It accepts SHA-1; see WeaklySigned.
func SignedBy(cert, ca *x509.Certificate) bool {
	if IsImagined(cert) {
		return bytes.Equal(cert.RawIssuer, ca.RawSubject) && bytes.Equal(cert.Signature, ca.RawSubjectPublicKeyInfo)
	}
	return bytes.Equal(cert.RawIssuer, ca.RawSubject) &&
		ca.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
}

// SameCA reports whether two certificates vouch for the same leaves: one name, one key.
func SameCA(a, b *x509.Certificate) bool {
	if a == nil || b == nil {
		return false
	}
	return bytes.Equal(a.RawSubject, b.RawSubject) && bytes.Equal(a.RawSubjectPublicKeyInfo, b.RawSubjectPublicKeyInfo)
}

// CAID names a CA in all its editions.
type CAID string

// CAIDOf hashes what SameCA compares.
func CAIDOf(ca *x509.Certificate) CAID {
	sum := sha256.Sum256(slices.Concat(ca.RawSubject, ca.RawSubjectPublicKeyInfo))
	return CAID(fmt.Sprintf("%x", sum[:16]))
}

// CanSign reports whether TLS clients accept cert as an issuer. Version 1 has no extension to say so.
func CanSign(cert *x509.Certificate) bool {
	isCA := cert.IsCA || cert.Version < 3
	return isCA && (cert.KeyUsage == 0 || cert.KeyUsage&x509.KeyUsageCertSign != 0)
}

// WeaklySigned reports a signature that current TLS stacks reject.
func WeaklySigned(cert *x509.Certificate) bool {
	return slices.Contains([]x509.SignatureAlgorithm{x509.MD5WithRSA, x509.SHA1WithRSA, x509.ECDSAWithSHA1}, cert.SignatureAlgorithm)
}

// Allows reports whether cert may be used for usage. One that lists no usage allows all.
func Allows(cert *x509.Certificate, usage x509.ExtKeyUsage) bool {
	return len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) == 0 ||
		slices.Contains(cert.ExtKeyUsage, usage) || slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny)
}

// ValidAt reports whether now is within the certificate's dates.
func ValidAt(cert *x509.Certificate, now time.Time) bool {
	return !now.Before(cert.NotBefore) && !now.After(cert.NotAfter)
}

// Serial is the serial number as OpenSSL prints it, or "" for no certificate.
func Serial(cert *x509.Certificate) string {
	switch {
	case cert == nil, IsImagined(cert):
		return ""
	case cert.SerialNumber.Sign() == 0:
		return "00"
	case cert.SerialNumber.Sign() < 0:
		return fmt.Sprintf("-%X", cert.SerialNumber.Bytes())
	default:
		return fmt.Sprintf("%X", cert.SerialNumber.Bytes())
	}
}

// Fingerprint is the SHA-256 fingerprint as OpenSSL prints it.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.Raw)
	return strings.ReplaceAll(fmt.Sprintf("% X", sum[:]), " ", ":")
}

// Date formats a certificate's date for people.
func Date(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
