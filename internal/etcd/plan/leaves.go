package plan

import (
	"crypto/x509"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

var loopback = pki.Names{"localhost", "127.0.0.1", "::1"}

// withLeaves wants every leaf of the host, from the issuers.
func (w wanter) withLeaves(host Host, issuers pki.Certs, exact bool) (Wanted, error) {
	want := w.base(host)
	want.Issuers, want.Leaves, want.Enforce = issuers, map[Kind]rules.Leaf{}, host.Vars.Enforce
	want.Outside = w.signsOutside(issuers.Leaf())
	for _, kind := range host.kinds() {
		leaf := host.anyLeaf()
		leaf.Identity, leaf.Exact = Identity(kind.Role(), host.Name, nil, host.Vars.Validity()), exact
		if host.Client != nil {
			leaf.Identity.CommonName = "etcd-" + host.Client.Stem()
		}
		old := w.predecessor(host, kind)
		var err error
		switch {
		case kind.Role() == MemberCert:
			leaf, err = w.memberLeaf(host, leaf, old, issuers.Leaf())
		case kind == NodeCert && !host.Vars.NeedsNodeCert() && old == nil:
			continue // Links that a worker merely reports earn it no certificate.
		default:
			leaf.Identity.Names = w.clientNames(host, old.Leaf(), exact, issuers.Leaf())
		}
		if err != nil {
			return want, err
		}
		want.Leaves[kind] = w.renewing(host, kind, leaf, old, issuers.Leaf())
	}
	return want, nil
}

// anyLeaf has the host's rules on dates, and no identity.
func (h Host) anyLeaf() rules.Leaf {
	return rules.Leaf{Identity: pki.Identity{Validity: h.Vars.Validity()}, RenewBefore: time.Duration(h.Vars.RenewBefore)}
}

// trusted hosts are believed when they show a certificate. A worker must prove that it has the key.
func (h Host) trusted() bool { return h.Vars.IsMember() || h.Vars.IsControlPlane() }

// predecessor is the certificate that a new one takes over from, or nil if this cluster does not vouch for it.
func (w wanter) predecessor(host Host, kind Kind) pki.Certs {
	pair := host.Report.Dir.Leaves[kind]
	old := pair.Cert.Certs
	if kind == MemberCert {
		old = host.memberLeaf()
	}
	if !host.trusted() && !pair.HasKey() {
		return nil
	}
	if w.access.IssuedByAny(w.known, old) || w.access.IssuedByAny(w.admitted, old) {
		return old
	}
	// A CA that recovery has to replace may be left nowhere but in this host's ca.pem.
	issuer := old.Issuer(host.bundle())
	if host.trusted() && (w.replacing || w.ledger.Retires(issuer)) || issuer != nil && w.hadNoSuccessor(issuer) {
		return old
	}
	return nil
}

// hadNoSuccessor reports a CA that went in a recovery. One that a rotation retired vouches for no worker: its keys may be in other hands.
func (w wanter) hadNoSuccessor(ca *x509.Certificate) bool {
	return w.replacing && w.signed(ca) > 0 || w.ledger.Keeps(ca) && w.wasLost(ca)
}

// renewing keeps the old certificate's subject, which may be a user of etcd or the name that peers admit.
func (w wanter) renewing(host Host, kind Kind, leaf rules.Leaf, old pki.Certs, signer *x509.Certificate) rules.Leaf {
	allowed := w.options(true).AllowedCNs
	switch {
	case old != nil && kind.Role() == MemberCert && slices.Contains(allowed, old[0].Subject.CommonName), old != nil &&
		!w.isAnothers(host, kind, old[0]):
		leaf = leaf.Renewing(old, signer)
	case kind.Role() == MemberCert && len(allowed) > 0 && !slices.Contains(allowed, leaf.Identity.CommonName):
		leaf.Identity.CommonName = allowed[0]
	}
	if !host.trusted() && (leaf.Identity.RawSubject != nil || host.Client == nil && !host.Vars.NeedsNodeCert()) {
		leaf.Holder = pki.KeyIDOf(old[0].PublicKey)
	}
	return leaf
}

// isAnothers reports a subject that Kubespray gives to another kind of certificate, or to another host of the inventory.
func (w wanter) isAnothers(host Host, kind Kind, cert *x509.Certificate) bool {
	name := cert.Subject.CommonName
	switch {
	case kind != kind.Role(), w.hasUsers && host.trusted() && host.Report.Dir.Leaves[kind].HasKey():
		return false
	case kind == NodeCert && (claimsMore(cert) || checkOwnKey(w.base(host), host.Report.Dir) != nil):
		return true
	case name == Identity(kind, host.Name, nil, 0).CommonName:
		return false
	}
	return slices.ContainsFunc(Kinds, func(other Kind) bool {
		label, isStock := strings.CutPrefix(name, "etcd-"+string(other)+"-")
		return isStock && (other != kind || w.labels[label])
	})
}

// options joins what the members' peer ports, or their client ports, demand of a certificate.
func (w wanter) options(peer bool) state.TLSOptions {
	var all state.TLSOptions
	for _, process := range w.processes {
		port := process.Client
		if peer {
			port = process.Peer
		}
		all.AllowedCNs, all.AllowedNames = append(all.AllowedCNs, port.Options.AllowedCNs...),
			append(all.AllowedNames, port.Options.AllowedNames...)
	}
	return all
}

// admittedBy returns a name for each port that admits by name: the one that the old certificate has, or else the first.
func (w wanter) admittedBy(old *x509.Certificate, ports func(state.EtcdProcess) []state.Port) pki.Names {
	var names pki.Names
	for _, process := range w.processes {
		for _, port := range ports(process) {
			if allowed := port.Options.AllowedNames; len(allowed) > 0 {
				index := slices.IndexFunc(allowed, func(name string) bool { return old != nil && old.VerifyHostname(name) == nil })
				name, _ := pki.ParseNames(allowed[max(0, index)])
				names = names.With(name)
			}
		}
	}
	return names
}

// clientNames keeps a trusted host's names. A worker keeps only its own, or it could pose as a member.
func (w wanter) clientNames(host Host, old *x509.Certificate, exact bool, signer *x509.Certificate) pki.Names {
	kept := pki.NamesOf(old).Without(pki.Names{noPeerAddress})
	switch {
	case exact:
		kept = nil
	case !host.trusted():
		own, second, _ := host.Vars.MemberNames(host.Report.Addresses)
		kept = kept.Without(kept.Without(own.With(second))).Without(w.names.main.With(w.names.second, loopback))
	}
	names := ClientPlaceholder(signer).With(kept, w.admittedBy(old, func(p state.EtcdProcess) []state.Port { return []state.Port{p.Client} }))
	return names.Without(names.ForbiddenBy(signer))
}

func (w wanter) memberLeaf(host Host, leaf rules.Leaf, old pki.Certs, signer *x509.Certificate) (rules.Leaf, error) {
	shared, err := host.Vars.SharedNames()
	if err != nil {
		return leaf, finding.Refuse(finding.BadInventory, "correct the variable", "%s: %v", host.Name, err)
	}
	had := pki.NamesOf(old.Leaf())
	leaf.Required = shared.With(w.names.main)
	// Kubespray before 2.28 wrote no IPv6 address at all, and its files are adopted as they are.
	if slices.Contains(had, "::1") {
		leaf.Required = leaf.Required.With(w.names.second)
	}
	leaf.Required = leaf.Required.With(host.peerNamesLacking(old.Leaf()))
	inUse := w.names.live.With(rules.Filter(w.names.dialled, func(name string) bool { return slices.Contains(had, name) }),
		w.admittedBy(old.Leaf(), state.EtcdProcess.Ports))
	leaf.Identity.Names = leaf.Required.With(w.names.second, pki.Names{"::1"}, inUse)
	// An absent member's addresses may be known from nowhere but the certificate.
	if leaf.Exact = leaf.Exact && w.allAnswered; !leaf.Exact {
		leaf.Identity.Names = leaf.Identity.Names.With(had.Without(pki.Names{noPeerAddress}))
	}

	// A name that the CA forbids is left out, unless someone may be connecting by it.
	needed := inUse.With(rules.Filter(w.names.main, pki.IsAddress))
	if old == nil {
		needed = needed.With(pki.Names{"127.0.0.1"})
	} else if signer != nil && !w.access.IssuedByAny(pki.Certs{signer}, old) {
		needed = needed.With(leaf.Required.Without(leaf.Required.Without(had)))
	}
	if forbidden := needed.ForbiddenBy(signer); len(forbidden) > 0 {
		return leaf, finding.Refuse(finding.ForbiddenNames,
			"use a CA that permits these names, or take those that nobody uses out of etcd_cert_alt_names and etcd_cert_alt_ips",
			"the name constraints of the CA %q forbid %s, which the certificate of %s needs", signer.Subject, forbidden, host.Name)
	}
	leaf.Omitted = leaf.Identity.Names.ForbiddenBy(signer)
	leaf.Required, leaf.Identity.Names = leaf.Required.Without(leaf.Omitted), leaf.Identity.Names.Without(leaf.Omitted)
	return leaf, nil
}

// peerNamesLacking are the names by which its peers reach the member, and for which the certificate that it shows them is not valid.
func (h Host) peerNamesLacking(cert *x509.Certificate) pki.Names {
	var names pki.Names
	for _, process := range h.Report.Processes {
		if cert != nil && cert.Equal(process.Peer.Pair.Leaf()) {
			names = names.With(state.URLHosts(process.Cluster.Own().PeerURLs))
		}
	}
	return rules.Filter(names, func(name string) bool { return cert.VerifyHostname(name) != nil })
}

// identityWarnings say what the round's new certificates lose, and which would share a subject.
func (c Cluster) identityWarnings(planned Plan) []finding.Finding {
	usual := loopback.With(pki.Names{noPeerAddress})
	for _, member := range c.Members() {
		usual = usual.With(pki.NamesOf(member.memberLeaf().Leaf()))
	}
	var findings []finding.Finding
	fresh, candidates := map[string][]string{}, c.candidates()
	for _, order := range planned.Orders {
		if link, name, changes := order.pluginSubjectChange(); changes {
			findings = append(findings, finding.New(finding.SubjectChanges, order.Host.Name+":"+link.Path,
				"its CN changes from %s to %s", link.CommonName, name))
		}
		for _, change := range rules.Filter(order.Changes, func(c Change) bool { return c.Action == IssueLeaf }) {
			leaf, old := order.Wanted.Leaves[change.Kind], order.Host.Report.Dir.Leaves[change.Kind].Cert.Certs
			if old.Issuer(slices.Concat(candidates, order.Host.bundle())) == nil {
				old = nil
			}
			findings = append(findings, leaf.Losses(order.Host.Name+":"+order.Wanted.path(change.Name), old.Leaf(), usual)...)
			if name := leaf.Identity.CommonName; order.Host.Client == nil && (old == nil || old[0].Subject.CommonName != name) {
				fresh[name] = append(fresh[name], order.Host.Name)
			}
		}
	}
	return append(findings, c.sharedSubjects(fresh)...)
}

// sharedSubjects finds the new subjects that another host has too. Kubespray's rule cuts a name at its first dot.
func (c Cluster) sharedSubjects(fresh map[string][]string) []finding.Finding {
	for _, host := range c.answered() {
		for _, pair := range host.Report.Dir.Leaves {
			if cert := pair.Leaf(); cert != nil && fresh[cert.Subject.CommonName] != nil {
				fresh[cert.Subject.CommonName] = append(fresh[cert.Subject.CommonName], host.Name)
			}
		}
	}
	var findings []finding.Finding
	for _, name := range slices.Sorted(maps.Keys(fresh)) {
		if hosts := slices.Compact(slices.Sorted(slices.Values(fresh[name]))); len(hosts) > 1 {
			findings = append(findings, finding.New(finding.SubjectShared, finding.Some(hosts),
				"they share the CN %s, so they are one user to etcd; to tell them apart, give them names that differ before the first dot", name))
		}
	}
	return findings
}

// SubjectsLost finds the subjects that did not survive a change, as when etcd_sign gave the usual one.
func SubjectsLost(before, after Dir) []finding.Finding {
	var findings []finding.Finding
	for _, kind := range before.kinds() {
		old, now := before.Leaves[kind].Cert, after.Leaves[kind].Leaf()
		if now != nil && old.Certs.Issuer(before.CA.Cert.Certs) != nil && old.Certs[0].Subject.String() != now.Subject.String() {
			findings = append(findings, rules.SubjectChange(old.Path, old.Certs[0], now.Subject.String()))
		}
	}
	return findings
}
