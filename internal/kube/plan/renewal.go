package plan

import (
	"cmp"
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// renew orders a certificate if the pair needs one and the CA can sign it.
func (c *hostCheck) renew(change *Change, ca CA, want rules.Leaf, pair state.Pair) {
	c.warnOfEndingChain(ca, pair.Cert)
	c.order(change, ca, want.Identity, pair, append(c.leafFindings(ca, want, pair), c.requested(pair, c.authorities[ca].Cert)...))
}

// requested returns the reasons to renew that are no fault of the certificate.
func (c *hostCheck) requested(pair state.Pair, signer *x509.Certificate) []finding.Finding {
	switch leaf := pair.Leaf(); {
	case leaf == nil:
		return nil
	case c.want.Force:
		return []finding.Finding{finding.New(finding.Forced, pair.Cert.Path, "kube_certs_force is set")}
	case c.want.BeforeUpgrade[pki.Serial(leaf)] && pki.LeafEnd(signer, c.want.Validity, c.now).After(leaf.NotAfter):
		return []finding.Finding{finding.New(finding.LeftByUpgrade, pair.Cert.Path, "the upgrade left its end at %s", pki.Date(leaf.NotAfter))}
	default:
		return c.enforced(pair)
	}
}

func (c *hostCheck) leafFindings(ca CA, want rules.Leaf, pair state.Pair) []finding.Finding {
	margin := rules.Margin(pair.Leaf(), c.want.Validity)
	if c.authorities[ca].Outside { // The signer may give short lives only.
		margin = rules.Life(pair.Leaf(), c.want.Validity) / 3
	}
	want.RenewBefore = cmp.Or(c.want.RenewBefore, want.RenewBefore, margin)
	if ca == ThrowawayCA { // No one can verify such a certificate, so its issuer does not matter.
		return slices.DeleteFunc(rules.CheckLeaf(want, pair, nil, c.now), func(f finding.Finding) bool { return f.Code == finding.WrongIssuer })
	}
	issuers, _ := c.issuers(ca)
	findings := rules.CheckLeaf(want, pair, issuers, c.now)
	if pair.Leaf() == nil || finding.Has(findings, finding.WrongIssuer, finding.WeakSignature, finding.MissingUsage, finding.Expired,
		finding.NotYetValid) {
		return findings
	}
	return append(findings, c.authorities[ca].checkChain(want, pair.Cert, c.now)...)
}

func (c *hostCheck) order(change *Change, ca CA, identity pki.Identity, pair state.Pair, reasons []finding.Finding) {
	kind := c.host.Kind(change.Name)
	isSound := len(reasons) == 0 && !c.leftBehind(ca, pair.Leaf())
	if reasons = append(reasons, c.rotationReasons(kind, ca, pair)...); len(reasons) == 0 {
		return
	}
	if cause := c.obstacle(ca); cause != "" {
		c.block(change.Name, reasons, cause, string(ca)+".crt cannot renew it: "+obstacles[cause].why)
		return
	}
	issue := c.shifted(c.issue(ca, identity, pair), kind, pair)
	if issue.Outside && isSound {
		issue.Reuses, issue.Replaces = pair.Cert.Certs[:1], ""
	}
	if cause, why := c.rehearse(kind, issue, pair); why != nil {
		c.block(change.Name, reasons, cause, "it is not renewed: "+why.Error())
		return
	}
	change.Reasons, change.Issue = append(change.Reasons, reasons...), &issue
	change.write(pair.Cert.Path)
	change.Before, change.After = rules.DescribeCert(pair.Leaf()), issue.Description
}

func (c *hostCheck) issue(ca CA, identity pki.Identity, pair state.Pair) Issue {
	authority := c.authorities[ca]
	issue := Issue{CA: ca, Replaces: pki.Serial(pair.Leaf()), Description: rules.DescribeNew(identity, authority.Cert, c.now)}
	issue.Identity, issue.Ends = identity, pki.LeafEnd(authority.Cert, identity.Validity, c.now)
	if issue.Keep, issue.NewKey = pair.Key.ID, c.want.Key; pair.Interrupted() {
		issue.Keep = pair.Staged
	}
	if c.want.Enforce && !c.want.policy().Keeps(pair) {
		issue.Keep = ""
	}
	if ca != ThrowawayCA {
		issue.Chain = authority.chainAfter(pair.Cert.Certs, c.now)
	}
	return authority.sign(issue, c.want.Enforce)
}

// block only warns of a wish that someone else's CA has not met.
func (c *hostCheck) block(name string, reasons []finding.Finding, cause finding.Code, why string) {
	for _, reason := range reasons {
		reason.Message += ", and " + why
		if obstacles[cause].why != "" && (reason.Code == finding.MissingNames || reason.Code == finding.LeftByUpgrade) {
			c.warn(reason)
		} else {
			c.Blocked = append(c.Blocked, Blocked{Finding: reason, Cause: cause, Name: name})
		}
	}
}
