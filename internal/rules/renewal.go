package rules

import (
	"crypto/x509"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// Renewing carries over what the old certificate said besides its names: its subject, and the chain behind it.
func (l Leaf) Renewing(old pki.Certs, signer *x509.Certificate) Leaf {
	if subject := old[0].Subject; subject.String() != l.Identity.Subject() {
		l.Identity.CommonName, l.Identity.Organization, l.Identity.RawSubject = subject.CommonName, subject.Organization, old[0].RawSubject
	}
	if len(old) > 1 && pki.SameCA(old[1], signer) {
		l.Chain = append(pki.Certs{signer}, old[2:]...)
	}
	return l
}

// Losses says what the new certificate lacks of the old one, which may be nil. The usual names are not missed.
func (l Leaf) Losses(path string, old *x509.Certificate, usual pki.Names) []finding.Finding {
	var findings []finding.Finding
	if len(l.Omitted) > 0 {
		findings = finding.One(finding.ForbiddenNames, path,
			"the CA's name constraints forbid %s, so the new certificate does without", l.Omitted)
	}
	if old == nil {
		return findings
	}
	if l.Identity.RawSubject == nil && old.Subject.String() != l.Identity.Subject() {
		findings = append(findings, SubjectChange(path, old, l.Identity.Subject()))
	}
	if lost := pki.NamesOf(old).Without(l.Identity.Names.With(usual, l.Omitted)); len(lost) > 0 && !l.Exact {
		findings = append(findings, finding.New(finding.NamesDropped, path,
			"the new certificate lacks %s, for which the inventory does not vouch", lost))
	}
	return findings
}

func SubjectChange(path string, old *x509.Certificate, subject string) finding.Finding {
	return finding.New(finding.SubjectChanges, path,
		"its subject changes from %q to %q; if etcd has users, give the new one the old one's roles", old.Subject, subject)
}
