package plan

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func (c Cluster) checkNew() error {
	var traces []string
	for _, host := range c.answered() {
		switch dir := host.Report.Dir; {
		case len(host.bundle()) > 0:
			traces = append(traces, host.Name+" trusts one in "+dir.CA.Cert.Path)
		case !host.Vars.IsMember():
		case host.Report.HasEtcd:
			traces = append(traces, host.Name+" has etcd running, or its data")
		case dir.CA.Cert.Exists:
			traces = append(traces, host.Name+" has "+dir.CA.Cert.Path+", which is unusable: "+dir.CA.Cert.Problem)
		case dir.Leaves[MemberCert].Cert.Exists:
			traces = append(traces, host.Name+" has "+dir.Leaves[MemberCert].Cert.Path)
		}
	}
	absent := c.absentMembers()
	refusal := job.CheckIsNew(absent, traces, "restore ca.pem and ca-key.pem on one member")
	if refusal == nil {
		return nil
	}
	if len(absent) == 0 {
		leadTo(refusal, "recover")
	}
	return refusal
}

func (c Cluster) disagreement() error {
	return needsRecovery(finding.CADisagreed, "put the right ca.pem back where it differs",
		"the members do not agree on a CA that signed their certificates:%s", c.describeCAs())
}

// describeCAs gives each member's CAs on disk and live.
func (c Cluster) describeCAs() string {
	var text strings.Builder
	candidates := c.candidates()
	for _, member := range c.Members() {
		fmt.Fprintf(&text, "\n  %s: %s", member.Name, member.Report.Dir.CA.Cert.Path)
		for _, ca := range member.bundle() {
			live := "etcd is not running"
			if member.rejects(ca) {
				live = "rejected by the running etcd"
			} else if slices.ContainsFunc(member.Report.Processes, func(p state.EtcdProcess) bool { return p.Running }) {
				live = "not rejected by the running etcd"
			}
			fmt.Fprintf(&text, "\n    holds %s (%s)", pki.Fingerprint(ca), live)
		}
		issuer := func(leaf pki.Certs) string {
			if ca := leaf.Issuer(candidates); ca != nil {
				return pki.Fingerprint(ca)
			}
			return "no CA that a member has"
		}
		if leaf := member.Report.Dir.Leaves[MemberCert].Cert.Certs; len(leaf) > 0 {
			fmt.Fprintf(&text, "\n    its certificate on disk is from %s", issuer(leaf))
		}
		for _, process := range member.Report.Processes {
			if len(process.Peer.Served) > 0 {
				fmt.Fprintf(&text, "\n    %s serves one from %s", process.Service, issuer(process.Peer.Served))
			}
		}
	}
	return text.String()
}

// rejecting are the running members that would turn the CA's leaves away.
func (c Cluster) rejecting(ca *x509.Certificate) []Host {
	return slices.DeleteFunc(c.Members(), func(h Host) bool { return !h.rejects(ca) })
}

// checkUsable refuses a CA with which only recovery can go on.
func (c Cluster) checkUsable(ca *x509.Certificate) error {
	if c.Now().After(ca.NotAfter) {
		return needsRecovery(finding.CAExpired, "", "the cluster's CA expired on %s", pki.Date(ca.NotAfter))
	}
	if c.Now().Before(ca.NotBefore) {
		return needsRecovery(finding.NotYetValid, "set the clocks, or put the earlier ca.pem back on one member",
			"the cluster's CA is not valid before %s", pki.Date(ca.NotBefore))
	}
	members := len(c.Groups.Members())
	if cutOff := c.rejecting(ca); members-len(cutOff) <= members/2 {
		return needsRecovery(finding.CAUntrusted, "",
			"the CA was replaced on disk under running members: %s rejects it, and restarting costs quorum:%s",
			finding.Some(hostNames(cutOff)), c.describeCAs())
	}
	return nil
}

// CAFindings are worth a warning on every run, and stop nothing.
func (c Cluster) CAFindings(authority Authority) []finding.Finding {
	ca, first := authority.Signer, c.Members()[0]
	at := first.Report.Dir.CA.Cert.Path
	var findings []finding.Finding
	if c.isDue(ca) {
		findings = finding.One(finding.CAExpiring, at,
			"the CA ends on %s, and no certificate can outlive it; %s", pki.Date(ca.NotAfter), c.howToExtend(authority))
	}
	if !c.canSign(ca) {
		findings = append(findings, finding.New(finding.CAKeyLost, first.Report.Dir.CA.Key.Path,
			"no member that answered has the CA's key, so nothing can be issued; restore it, or run rotate_etcd_ca.yml"))
	}
	if authority.Next != nil {
		findings = append(findings, finding.New(finding.RotationOpen, first.Report.Dir.Next.Cert.Path,
			"a rotation is under way; run rotate_etcd_ca.yml to finish it"))
	}
	extra := map[string][]string{}
	var order []string
	ours, ledger := authority.cas(), c.ledger()
	for _, host := range c.where(func(h Host) bool { return h.Report != nil && h.bundle().HasCA(ca) }) {
		for _, other := range rules.Filter(host.bundle().Unique(),
			func(other *x509.Certificate) bool { return !ours.HasCA(other) && ledger.Keeps(other) }) {
			if id := shortID(other); extra[id] == nil {
				order = append(order, id)
			}
			extra[shortID(other)] = append(extra[shortID(other)], host.Name)
		}
	}
	for _, id := range order {
		findings = append(findings, finding.New(finding.CAExtra, at,
			"on %s it also holds the CA %s, which is left as it is", finding.Some(extra[id]), id))
	}
	return findings
}
