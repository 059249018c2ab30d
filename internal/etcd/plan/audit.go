package plan

import (
	"cmp"
	"crypto/x509"
	"errors"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/rules"
)

// Audit judges one host at a time by the rules of an ordinary run, and goes on where a run would refuse.
type Audit struct {
	w          wanter
	authority  Authority
	ordinary   func(Host) (Wanted, error)
	isStranger func(Host) bool
	undeclared func(Host) []Loose
	// Refusal is why an ordinary run would change nothing, or nil.
	Refusal *finding.Refusal
}

// Audit learns the cluster's CA from the members. No other host has a say, so none can spoil the verdict on the rest.
func (c Cluster) Audit() Audit {
	owners, undeclared := c.keyOwners(), c.undeclared()
	c.Hosts = c.where(func(h Host) bool { return h.Vars.IsMember() })
	a := Audit{undeclared: undeclared}
	var refusal, badNames error
	if len(c.Members()) > 0 {
		a.authority = c.bestCA(Goal{})
		if c.Members()[0].Vars.Signs == "leaves" && len(c.holders(a.authority.Signer)) == 0 {
			c.outside = a.authority.Signer
		}
		if _, refusal = c.FindCA(); refusal == nil && a.authority.Signer != nil {
			refusal = c.checkUsable(a.authority.Signer)
		}
	}
	a.w, badNames = c.wanter(a.authority)
	a.w.owners = owners
	if a.authority.Signer != nil {
		a.ordinary, a.isStranger = a.w.ordinary(a.authority, false), c.strangeClient()
	}
	a.Refusal, _ = errors.AsType[*finding.Refusal](cmp.Or(refusal, badNames))
	return a
}

// CA is the cluster's CA, or the likeliest where the members disagree. It is nil when they know none.
func (a Audit) CA() *x509.Certificate { return a.authority.Signer }

// LacksQuorum reports that half or more of a service's members are stopped.
func (a Audit) LacksQuorum(service string) bool { return a.w.lacksQuorum(service) }

// Rotating reports whether a rotation is under way.
func (a Audit) Rotating() bool { return a.authority.Next != nil }

// Retiring reports whether that rotation is past its point of no return.
func (a Audit) Retiring() bool { return a.authority.Retiring }

// CanRenew is false where the CA can only be replaced: its key is lost, or a rotation is under way.
func (a Audit) CanRenew() bool { return !a.Rotating() && a.w.canSign(a.authority.Signer) }

// Check returns what is wrong with the files of a host that answered. Without a CA from the members, its own ca.pem stands in.
func (a Audit) Check(host Host) ([]finding.Finding, error) {
	if !host.isManaged() {
		return a.checkUnusedKey(host), nil
	}
	host = host.withOwnLogins(a.w.hasUsers)
	dir, ca := host.Report.Dir, a.authority.Signer
	host.Vars.Prune = false
	var findings []finding.Finding
	want, err := a.w.withLeaves(host, host.bundle(), false)
	switch {
	case ca != nil:
		want, err = a.ordinary(host)
		findings = a.checkCA(host)
	case !dir.CA.Cert.Exists:
		findings = finding.One(finding.Missing, dir.CA.Cert.Path, "it does not exist")
	case dir.CA.Cert.Problem != "":
		findings = finding.One(finding.Unreadable, dir.CA.Cert.Path, "%s", dir.CA.Cert.Problem)
	}
	if err != nil {
		return findings, err
	}
	// The finding that a rotation is under way speaks for its files.
	want.Next, want.Retiring, want.NextKeyOf = nil, nil, nil
	for _, change := range Changes(want, dir) {
		stale := func(link PluginLink) bool { return link.Path == change.Name && !link.Current }
		// A link that only has to follow a coming change is not stale yet.
		if change.Action != LinkPlugin || slices.ContainsFunc(dir.PluginLinks, stale) {
			findings = append(findings, change.Findings...)
		}
	}
	for _, loose := range a.undeclared(host) {
		findings = append(findings, finding.New(finding.UndeclaredPair, want.path(loose.Name),
			"nothing renews it, and a rotation would shut it out"))
	}
	for _, kind := range dir.kinds() {
		if _, wanted := want.Leaves[kind]; wanted && !want.Enforce {
			findings = append(findings, want.policy(kind).Note(dir.Leaves[kind].Cert)...)
		}
	}
	return slices.Concat(findings, checkAliasesInUse(want, dir, findings), a.checkMember(host), a.checkCensus(host),
		a.checkUnusedKey(host)), nil
}

func (a Audit) checkCA(host Host) []finding.Finding {
	var findings []finding.Finding
	for _, other := range host.bundle().Unique() {
		if host.bundle().HasCA(a.authority.Signer) && !a.authority.cas().HasCA(other) && a.w.ledger.Keeps(other) {
			findings = append(findings, finding.New(finding.CAExtra, host.Report.Dir.CA.Cert.Path,
				"it also trusts the CA %q (%s)", other.Subject.CommonName, shortID(other)))
		}
	}
	if host.Vars.IsMember() {
		for _, fault := range a.w.CAFindings(a.authority) {
			if fault.Code != finding.CAExtra && (fault.Code != finding.CAExpiring || a.Refusal == nil || a.Refusal.Code != finding.CAExpired) {
				fault.Path = path.Join(host.Vars.CertDir, path.Base(fault.Path))
				findings = append(findings, fault)
			}
		}
	}
	return findings
}

// checkCensus finds what the host's processes, or its place in the cluster, show that the inventory does not.
func (a Audit) checkCensus(host Host) []finding.Finding {
	findings, at := host.unmanagedFindings(), host.Report.Dir.CA.Cert.Path
	strangers := append(hostNames(a.w.strangeMembers()), a.w.splitMembers()...)
	if a.authority.Signer != nil && (a.isStranger(host) || slices.Contains(strangers, host.Name)) {
		findings = append(findings, finding.New(finding.OtherCluster, at, "this host belongs to another etcd cluster"))
	}
	if unknown := a.w.unknownMembers(); len(unknown) > 0 && host.Vars.IsMember() {
		findings = append(findings, finding.New(finding.MemberUnknown, at,
			"%s is in etcd's live member list, but not in the group etcd", finding.Some(unknown)))
	}
	return findings
}

// checkMember lays a refusal at the door of the members that cause it, or of all when none stands out.
func (a Audit) checkMember(host Host) []finding.Finding {
	if a.Refusal == nil || !host.Vars.IsMember() {
		return nil
	}
	ca := a.authority.Signer
	odd := func(h Host) bool {
		switch a.Refusal.Code {
		case finding.CADisagreed:
			return ca != nil && !h.bundle().HasCA(ca)
		case finding.CAUntrusted:
			return h.rejects(ca)
		default:
			return false
		}
	}
	if !odd(host) && slices.ContainsFunc(a.w.Members(), odd) {
		return nil
	}
	return finding.One(a.Refusal.Code, host.Report.Dir.CA.Cert.Path, "%s", a.Refusal.Message)
}

// checkAliasesInUse says what is wrong behind another control plane's name, where the API server loads that name.
func checkAliasesInUse(want Wanted, dir Dir, known []finding.Finding) []finding.Finding {
	var findings []finding.Finding
	for host, alias := range dir.Aliases {
		broken := func(f finding.Finding) bool {
			return f.Code == finding.AliasBroken && (f.Path == alias.Cert.Path || f.Path == alias.Key.Path)
		}
		if slices.Contains(want.Referenced, NodeCert.CertName(host)) && slices.ContainsFunc(known, broken) {
			findings = append(findings, rules.CheckLeaf(want.Leaves[NodeCert], alias, want.Issuers, want.Now)...)
		}
	}
	return findings
}

// ClockOff is how far the host's clock is from the cluster's, or 0.
func (a Audit) ClockOff(host Host) time.Duration { return clockOff(host, a.w.skew()) }
