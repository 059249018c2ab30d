package plan

import (
	"bytes"
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// chainAfter is what follows a new leaf in the file that held old: the same CAs, each in its newest copy.
// A leaf that this CA did not sign has no chain to keep, and gets the intermediates of the CA's own file.
func (a Authority) chainAfter(old pki.Certs, now time.Time) pki.Certs {
	if len(old) == 0 || !pki.SignedBy(old.Leaf(), a.Cert) {
		return slices.DeleteFunc(rules.Lineage(a.Cert, a.Trusted, now), rules.IsRoot)
	}
	var chain pki.Certs
	for _, cert := range old[1:] {
		// A cross-signed certificate has its root's name and key too, and leads somewhere else.
		elsewhere := func(other *x509.Certificate) bool {
			return !bytes.Equal(other.RawIssuer, cert.RawIssuer) || rules.IsRoot(other) != rules.IsRoot(cert)
		}
		copies := append(pki.Certs{cert}, slices.DeleteFunc(slices.Clone(a.Trusted), elsewhere)...)
		if best := rules.BestCopy(cert, copies, now); pki.ValidAt(best, now) {
			chain = append(chain, best)
		}
	}
	return chain
}

// checkChain returns the reasons to reissue a leaf that is in order by itself.
func (a Authority) checkChain(want rules.Leaf, file state.CertFile, now time.Time) []finding.Finding {
	for _, cert := range file.Certs[1:] {
		switch {
		case !pki.ValidAt(cert, now):
			return []finding.Finding{
				finding.New(rules.OutOfDates(cert, now), file.Path, "%s in its chain is valid only %s", cert.Subject, validity(cert)),
			}
		case rules.NearEnd(cert, want.RenewBefore, now) && !a.chainAfter(file.Certs, now).Has(cert):
			return []finding.Finding{finding.New(finding.RenewalDue, file.Path, "%s in its chain ends on %s", cert.Subject, pki.Date(cert.NotAfter))}
		}
	}
	if pki.IsImagined(file.Certs.Leaf()) {
		return nil
	}
	if err := rules.VerifyUsages(file.Certs, a.Trusted, want.Identity.Usages, now); err != nil && pki.ValidAt(a.Cert, now) {
		return []finding.Finding{finding.New(finding.BadChain, file.Path, "clients reject it: %v", err)}
	}
	return nil
}

// warnOfEndingChain covers the CAs that only a leaf's own file has, and that no renewal can replace.
func (c *hostCheck) warnOfEndingChain(ca CA, file state.CertFile) {
	authority := c.authorities[ca]
	for _, cert := range authority.chainAfter(file.Certs, c.now) {
		if inLastYear(cert, c.now) && !authority.Trusted.Has(cert) {
			c.warn(finding.New(finding.CAExpiring, file.Path,
				"%s in its chain ends on %s; put its successor there", cert.Subject, pki.Date(cert.NotAfter)))
		}
	}
}
