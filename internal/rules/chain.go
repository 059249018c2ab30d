package rules

import (
	"crypto/x509"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// Verify checks a chain as a TLS stack would.
func Verify(chain, roots pki.Certs, usage x509.ExtKeyUsage, now time.Time) error {
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots.Pool(), Intermediates: chain[1:].Pool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now,
	})
	return err
}

// Outlasts reports whether a is valid now, and for longer than b.
func Outlasts(a, b *x509.Certificate, now time.Time) bool {
	return pki.ValidAt(a, now) && (!pki.ValidAt(b, now) || a.NotAfter.After(b.NotAfter))
}

// BestCopy is the certificate for the CA's name and key that lasts longest, or nil.
func BestCopy(ca *x509.Certificate, among pki.Certs, now time.Time) *x509.Certificate {
	var best *x509.Certificate
	for _, cert := range among {
		if pki.SameCA(ca, cert) && (best == nil || Outlasts(cert, best, now)) {
			best = cert
		}
	}
	return best
}

func IsRoot(ca *x509.Certificate) bool { return pki.SignedBy(ca, ca) }

func OutOfDates(cert *x509.Certificate, now time.Time) finding.Code {
	if now.Before(cert.NotBefore) {
		return finding.NotYetValid
	}
	return finding.Expired
}

// Lineage is the CA, its issuer and so on, as far as the bundle has them.
func Lineage(ca *x509.Certificate, bundle pki.Certs, now time.Time) pki.Certs {
	var line pki.Certs
	for ca != nil && !line.HasCA(ca) {
		line = append(line, ca)
		ca = BestCopy(pki.Certs{ca}.Issuer(bundle), bundle, now)
	}
	return line
}

func VerifyUsages(chain, roots pki.Certs, usages []x509.ExtKeyUsage, now time.Time) error {
	for _, usage := range usages {
		if err := Verify(chain, roots, usage, now); err != nil {
			return err
		}
	}
	return nil
}
