package pki

import (
	"crypto/sha1" //nolint:gosec // Only to recognise what `openssl x509 -fingerprint` prints.
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// LoadCA validates an operator's CA. The chain may be in any order: the signer
// is the certificate that the key fits, and only that one is returned, because
// trusting its root would admit the clients of every sibling CA.
func LoadCA(chainPEM, keyPEM []byte, passphrase string, now time.Time) (CA, error) {
	chain, err := ParseCerts(chainPEM)
	if err != nil {
		return CA{}, fmt.Errorf("the certificate: %w", err)
	}
	key, err := ParseEncryptedKey(keyPEM, passphrase)
	if err != nil {
		return CA{}, fmt.Errorf("the key: %w", err)
	}
	chain = slices.DeleteFunc(chain, func(cert *x509.Certificate) bool { return !KeyIDOf(key.Public()).Fits(cert) })
	if len(chain) == 0 {
		return CA{}, errors.New("the key fits none of the certificates")
	}
	cert := slices.MaxFunc(chain, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	if err := CheckCA(cert, now); err != nil {
		return CA{}, err
	}
	return CA{Cert: cert, Key: key}, nil
}

// CheckCA says why a cluster could not run under this CA.
func CheckCA(cert *x509.Certificate, now time.Time) error {
	switch {
	case !CanSign(cert):
		return fmt.Errorf("%q is not allowed to sign certificates", cert.Subject)
	case !ValidAt(cert, now):
		return fmt.Errorf("%q is valid only from %s to %s", cert.Subject, Date(cert.NotBefore), Date(cert.NotAfter))
	case !Allows(cert, x509.ExtKeyUsageServerAuth) || !Allows(cert, x509.ExtKeyUsageClientAuth):
		return fmt.Errorf("%q must allow both serverAuth and clientAuth", cert.Subject)
	default:
		return nil
	}
}

// Thumbprint names a certificate by its SHA-256 or SHA-1 fingerprint, or the start of one.
type Thumbprint string

// UnmarshalText accepts OpenSSL's whole line, either case, and no colons.
func (t *Thumbprint) UnmarshalText(text []byte) error {
	digits := strings.ToUpper(string(text))
	digits = strings.TrimPrefix(digits[strings.LastIndex(digits, "=")+1:], "SHA256:")
	digits = strings.NewReplacer(":", "", " ", "").Replace(digits)
	if len(digits) < 16 || len(digits) > 64 || strings.Trim(digits, "0123456789ABCDEF") != "" {
		return fmt.Errorf("%q is not a fingerprint\nhint: openssl x509 -noout -fingerprint -sha256 -in FILE | cut -d= -f2", text)
	}
	*t = Thumbprint(digits)
	return nil
}

// Names reports whether this is the certificate's fingerprint.
func (t Thumbprint) Names(cert *x509.Certificate) bool {
	return slices.ContainsFunc(Thumbprints(cert), func(whole string) bool { return strings.HasPrefix(whole, string(t)) })
}

// Thumbprints are the certificate's SHA-256 and SHA-1 fingerprints, with no colons.
func Thumbprints(cert *x509.Certificate) []string {
	return []string{strings.ReplaceAll(Fingerprint(cert), ":", ""), fmt.Sprintf("%X", sha1.Sum(cert.Raw))} //nolint:gosec // See the import.
}
