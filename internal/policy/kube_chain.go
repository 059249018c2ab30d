package policy

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// outlasts reports whether a is valid now, and for longer than b.
func outlasts(a, b *x509.Certificate, now time.Time) bool {
	return pki.ValidAt(a, now) && (!pki.ValidAt(b, now) || a.NotAfter.After(b.NotAfter))
}

// bestCopy is the certificate for the CA's name and key that lasts longest, or nil.
func bestCopy(ca *x509.Certificate, among pki.Certs, now time.Time) *x509.Certificate {
	var best *x509.Certificate
	for _, cert := range among {
		if pki.SameCA(ca, cert) && (best == nil || outlasts(cert, best, now)) {
			best = cert
		}
	}
	return best
}

func isRoot(ca *x509.Certificate) bool { return pki.SignedBy(ca, ca) }

func outOfDates(cert *x509.Certificate, now time.Time) Code {
	if now.Before(cert.NotBefore) {
		return NotYetValid
	}
	return Expired
}

// lineage is the CA, its issuer and so on, as far as the bundle has them.
func lineage(ca *x509.Certificate, bundle pki.Certs, now time.Time) pki.Certs {
	var line pki.Certs
	for ca != nil && !line.HasCA(ca) {
		line = append(line, ca)
		ca = bestCopy(pki.Certs{ca}.Issuer(bundle), bundle, now)
	}
	return line
}

// chainAfter is what follows a new leaf in the file that held old: the same CAs, each in its newest copy.
// A leaf that this CA did not sign has no chain to keep, and gets the intermediates of the CA's own file.
func (a KubeAuthority) chainAfter(old pki.Certs, now time.Time) pki.Certs {
	if len(old) == 0 || !pki.SignedBy(old.Leaf(), a.Cert) {
		return slices.DeleteFunc(lineage(a.Cert, a.Trusted, now), isRoot)
	}
	var chain pki.Certs
	for _, cert := range old[1:] {
		// A cross-signed certificate has its root's name and key too, and leads somewhere else.
		elsewhere := func(other *x509.Certificate) bool {
			return !bytes.Equal(other.RawIssuer, cert.RawIssuer) || isRoot(other) != isRoot(cert)
		}
		copies := append(pki.Certs{cert}, slices.DeleteFunc(slices.Clone(a.Trusted), elsewhere)...)
		if best := bestCopy(cert, copies, now); pki.ValidAt(best, now) {
			chain = append(chain, best)
		}
	}
	return chain
}

// checkChain returns the reasons to reissue a leaf that is in order by itself.
func (a KubeAuthority) checkChain(want Leaf, file CertFile, now time.Time) []Finding {
	for _, cert := range file.Certs[1:] {
		switch {
		case !pki.ValidAt(cert, now):
			return []Finding{found(outOfDates(cert, now), file.Path, "%s in its chain is valid only %s", cert.Subject, validity(cert))}
		case NearEnd(cert, want.RenewBefore, now) && !a.chainAfter(file.Certs, now).Has(cert):
			return []Finding{found(RenewalDue, file.Path, "%s in its chain ends on %s", cert.Subject, pki.Date(cert.NotAfter))}
		}
	}
	if err := verifyUsages(file.Certs, a.Trusted, want.Identity.Usages, now); err != nil && pki.ValidAt(a.Cert, now) {
		return []Finding{found(BadChain, file.Path, "clients reject it: %v", err)}
	}
	return nil
}

func verifyUsages(chain, roots pki.Certs, usages []x509.ExtKeyUsage, now time.Time) error {
	for _, usage := range usages {
		if err := Verify(chain, roots, usage, now); err != nil {
			return err
		}
	}
	return nil
}

// warnOfEndingChain covers the CAs that only a leaf's own file has, and that no renewal can replace.
func (c *kubeCheck) warnOfEndingChain(ca KubeCA, file CertFile) {
	authority := c.authorities[ca]
	for _, cert := range authority.chainAfter(file.Certs, c.now) {
		if inLastYear(cert, c.now) && !authority.Trusted.Has(cert) {
			c.warn(found(CAExpiring, file.Path, "%s in its chain ends on %s; put its successor there", cert.Subject, pki.Date(cert.NotAfter)))
		}
	}
}
