package plan

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Authority is one of the cluster's CAs.
type Authority struct {
	Cert *x509.Certificate
	// Trusted is all that the control planes' file holds.
	Trusted pki.Certs
	// Holder is a control plane that has its key, or "".
	Holder string
	// Disputed is set when some control plane has another CA in its place.
	Disputed bool
	// Outside is set when the outside signer has the key.
	Outside bool

	// mayBeAsked also holds in a rotation whose other CA is the outside signer's.
	mayBeAsked bool
	shift      shift
}

// obstacle says why the CA must not sign now, or is "".
func (a Authority) obstacle(now time.Time) finding.Code {
	switch {
	case a.Disputed:
		return finding.CADisagreed
	case a.Cert != nil && !pki.ValidAt(a.Cert, now):
		return finding.CAExpired
	case a.Holder == "" && !a.Outside || !pki.CanSign(a.Cert):
		return finding.ExternalCA
	default:
		return ""
	}
}

// sign says in the issue who is to sign it.
func (a Authority) sign(issue Issue, enforce bool) Issue {
	if issue.SignedOn = a.Holder; a.Outside {
		issue.Outside, issue.NoLonger, issue.Issuers = true, enforce, pki.Certs{a.Cert}
	}
	return issue
}

// findAuthorities passes over the CAs that a rotation has settled, and over those that it has retired.
func (p *Plan) findAuthorities(controlPlanes []Node, ledger state.Ledger, now time.Time) {
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return p.Authorities[ca].Cert == nil }) {
		var candidates []Authority
		var paths, seen []string
		for _, node := range controlPlanes {
			if node.Observed == nil || len(node.Observed.Authorities[ca].Cert.Certs) == 0 {
				continue
			}
			pair := node.Observed.Authorities[ca]
			own := AuthorityOf(pair, node.Name(), now)
			if ledger.Retires(own.Cert) {
				continue
			}
			candidates, paths = append(candidates, own), append(paths, pair.Cert.Path)
			seen = append(seen, node.Name()+" has "+pki.Fingerprint(own.Cert))
		}
		if len(candidates) == 0 {
			continue
		}
		best, dissenters := mostTrusted(candidates, now)
		authority, path := candidates[best], paths[best]
		if authority.Disputed = dissenters > 0; authority.Disputed {
			p.Findings = append(p.Findings, finding.New(finding.CADisagreed, path, "the control planes disagree: %s", strings.Join(seen, ", ")))
		}
		p.Authorities[ca] = authority
		p.checkAuthority(authority, path, now)
	}
}

// mostTrusted picks the CA that the fewest control planes lack.
func mostTrusted(candidates []Authority, now time.Time) (best, dissenters int) {
	dissenters = len(candidates) + 1
	for i, candidate := range candidates {
		hasIt := func(other Authority) bool { return other.Trusted.HasCA(candidate.Cert) }
		lacking := len(slices.DeleteFunc(slices.Clone(candidates), hasIt))
		if lacking < dissenters || lacking == dissenters && candidate.signsBetterThan(candidates[best], now) {
			best, dissenters = i, lacking
		}
	}
	return best, dissenters
}

// signsBetterThan prefers a host with the key, and then the copy that lasts longest, since leaves end with it.
func (a Authority) signsBetterThan(other Authority, now time.Time) bool {
	if (a.Holder == "") != (other.Holder == "") {
		return a.Holder != ""
	}
	return pki.SameCA(a.Cert, other.Cert) && rules.Outlasts(a.Cert, other.Cert, now)
}

func (p *Plan) checkAuthority(authority Authority, path string, now time.Time) {
	for i, cert := range rules.Lineage(authority.Cert, authority.Trusted, now) {
		who, effect := "the CA", "no certificate is renewed past that"
		if i > 0 {
			who, effect = "the CA's issuer "+cert.Subject.String(), "clients that trust only the root fail after that"
		}
		switch {
		case !pki.ValidAt(cert, now):
			p.Findings = append(p.Findings, finding.New(finding.CAExpired, path, "%s is valid only %s", who, validity(cert)))
		case inLastYear(cert, now):
			p.Findings = append(p.Findings, finding.New(finding.CAExpiring, path, "%s ends on %s, and %s", who, pki.Date(cert.NotAfter), effect))
		}
	}
	if authority.Holder == "" {
		p.Notes = append(p.Notes, finding.New(finding.ExternalCA, path,
			"no control plane has its key, so only an outside signer can renew its certificates"))
	}
}

// inLastYear is when a CA starts to cut leaves short.
func inLastYear(ca *x509.Certificate, now time.Time) bool {
	return rules.NearEnd(ca, 0, now) && rules.NearEnd(ca, 365*inventory.Day, now)
}

func validity(cert *x509.Certificate) string {
	return "from " + pki.Date(cert.NotBefore) + " to " + pki.Date(cert.NotAfter)
}

// AuthorityOf picks the certificate that the host's key belongs to. Without a key it is the first, as for kubeadm.
func AuthorityOf(pair state.Pair, host string, now time.Time) Authority {
	certs := pair.Cert.Certs
	if i := slices.IndexFunc(certs, pair.Key.ID.Fits); i >= 0 {
		return Authority{Cert: rules.BestCopy(certs[i], certs, now), Trusted: certs, Holder: host}
	}
	return Authority{Cert: rules.BestCopy(certs.Leaf(), certs, now), Trusted: certs}
}

func ownAuthorities(host Host) map[CA]Authority {
	authorities := map[CA]Authority{}
	for ca, pair := range host.Authorities {
		authorities[ca] = Authority{Cert: pair.Cert.Certs.Leaf(), Trusted: pair.Cert.Certs}
	}
	return authorities
}

// checkCACopy judges a copy of a CA by its own dates: a CA that was extended keeps its name and key.
// Where the copy is the control planes' own certificate, the plan speaks for all of them.
func (c *hostCheck) checkCACopy(ca CA, path string, held pki.Certs) {
	authority := c.authorities[ca]
	for _, original := range rules.Lineage(authority.Cert, authority.Trusted, c.now) {
		own := rules.BestCopy(original, held, c.now)
		if own == nil || !rules.Outlasts(original, own, c.now) {
			continue
		}
		fault := finding.New(finding.CAOutdated, path,
			"its copy of the CA is valid only %s, and the cluster's until %s; renew_kube_ca.yml replaces it",
			validity(own), pki.Date(original.NotAfter))
		switch {
		case !pki.ValidAt(own, c.now):
			fault.Code = rules.OutOfDates(own, c.now)
			c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.CAOutdated})
		case rules.NearEnd(own, 365*inventory.Day, c.now):
			fault.Code = finding.CAExpiring
			c.warn(fault)
		default:
			c.warn(fault)
		}
	}
}

// obstacle says why this host cannot have a certificate from the CA now, or is "".
func (c *hostCheck) obstacle(ca CA) finding.Code {
	if ca == ThrowawayCA {
		return ""
	}
	authority := c.authorities[ca]
	if cause := authority.obstacle(c.now); cause != "" {
		return cause
	}
	if own := rules.BestCopy(authority.Cert, c.host.Authorities[ca].Cert.Certs, c.now); own != nil && !pki.ValidAt(own, c.now) {
		return finding.CAOutdated
	}
	return ""
}
