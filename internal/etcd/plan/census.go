package plan

import (
	"crypto/x509"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// checkCensus refuses an inventory on which no job is safe.
func (c Cluster) checkCensus() error {
	for _, twins := range c.twins() {
		both := func(is func(Host) bool) bool { return len(rules.Filter(twins, is)) > 1 }
		if both(func(h Host) bool { return h.Vars.IsMember() }) || both(func(h Host) bool { return h.Vars.IsControlPlane() }) {
			return finding.Refuse(finding.SameMachine, "list it once, or correct its ansible_host",
				"%s are one machine, in one role", finding.Some(hostNames(twins)))
		}
	}
	if strangers := c.strangeMembers(); len(strangers) > 0 {
		return finding.Refuse(finding.OtherCluster,
			"take it out of the group etcd; if it is to join this cluster, stop its etcd and move its data and certificates away",
			"%s is a member of another etcd cluster than %s", finding.Some(hostNames(strangers)), finding.Some(hostNames(c.core())))
	}
	if strangers := rules.Filter(c.targets(), c.strangeClient()); len(strangers) > 0 {
		if first := strangers[0]; first.Client != nil {
			return finding.Refuse(finding.OtherCluster, "give the client another dir, or move that file away",
				"%s: %s holds another CA than this cluster's", first.Name, first.Report.Dir.CA.Cert.Path)
		}
		return finding.Refuse(finding.OtherCluster,
			"take it out of the inventory; if it belongs here now, move its "+strangers[0].Vars.CertDir+" away",
			"%s has working certificates of another etcd cluster, under the CA %s", finding.Some(hostNames(strangers)),
			shortID(strangers[0].bundle()[0]))
	}
	return nil
}

// censusFindings are worth a warning on every run. All but the last kind stop any change of the CA.
func (c Cluster) censusFindings() []finding.Finding {
	var findings []finding.Finding
	if unknown := c.unknownMembers(); len(unknown) > 0 {
		findings = finding.One(finding.MemberUnknown, finding.Some(unknown),
			"it is in etcd's live member list, but not in the group etcd, so nothing renews its certificates")
	}
	if split := c.splitMembers(); len(split) > 0 {
		findings = append(findings, finding.New(finding.OtherCluster, finding.Some(split),
			"it runs with another cluster ID than the other members, so it does not share their data"))
	}
	for _, host := range c.answered() {
		for _, finding := range host.unmanagedFindings() {
			finding.Path = host.Name + ":" + finding.Path
			findings = append(findings, finding)
		}
	}
	for _, twins := range c.twins() {
		findings = append(findings, finding.New(finding.SameMachine, finding.Some(hostNames(twins)),
			"these names lead to one machine, which keeps the files of each"))
	}
	return findings
}

// checkAccounted refuses to change the CA under a process that would not follow.
func (c Cluster) checkAccounted() error {
	if unknown := c.unknownMembers(); len(unknown) > 0 {
		return finding.Refuse(finding.MemberUnknown, "add its host to the group etcd or, if it is gone for good, run `etcdctl member remove`",
			"refusing to change the CA: %s is in etcd's live member list, but not in the inventory", finding.Some(unknown))
	}
	if split := c.splitMembers(); len(split) > 0 {
		return finding.Refuse(finding.OtherCluster, "rejoin it first: Kubespray's recover-control-plane.yml does that",
			"refusing to change the CA: %s runs as another cluster than the other members", finding.Some(split))
	}
	for _, host := range c.answered() {
		if strays := host.Report.Strays; len(strays) > 0 {
			return finding.Refuse(finding.UnmanagedFile, "stop it for this job, and start it again afterwards",
				"refusing to change the CA: on %s, the etcd process %d uses these certificates, and would not be restarted", host.Name, strays[0])
		}
		if files := host.Report.Unmanaged; len(files) > 0 {
			return finding.Refuse(finding.UnmanagedFile,
				"set etcd_cert_dir to the directory in use, or make that path a link to its counterpart in "+host.Vars.CertDir,
				"refusing to change the CA: on %s, etcd or the API server uses %s, which would not follow", host.Name, strings.Join(files, " and "))
		}
	}
	return nil
}

// unmanagedFindings name the files that a process uses and no run changes, and say when one is ending.
func (h Host) unmanagedFindings() []finding.Finding {
	var findings []finding.Finding
	for _, file := range h.Report.Unmanaged {
		findings = append(findings, finding.New(finding.UnmanagedFile, file,
			"etcd or the API server uses it, but it is not one of the files in %s, so nothing renews it", h.Vars.CertDir))
	}
	for _, process := range h.Report.Processes {
		for _, port := range process.Ports() {
			if cert := port.Pair.Leaf(); cert != nil && slices.Contains(h.Report.Unmanaged, port.Pair.Cert.Path) {
				findings = append(findings, rules.CheckDates(h.anyLeaf(), cert, port.Pair.Cert.Path, nil, h.Report.Clock)...)
			}
		}
	}
	return slices.Compact(findings)
}

// core is the largest set of members that are seen to belong together. In a tie, the inventory's order decides.
func (c Cluster) core() []Host {
	var core []Host
	started := c.started()
	for _, member := range started {
		if with := rules.Filter(started, member.sameCluster); len(with) > len(core) {
			core = with
		}
	}
	return core
}

// started are the members that have ever run. A new one belongs to no cluster yet.
func (c Cluster) started() []Host {
	return rules.Filter(c.Members(), func(h Host) bool { return h.main().Running || h.main().HasData })
}

func (c Cluster) strangeMembers() []Host {
	core := hostNames(c.core())
	return rules.Filter(c.started(), func(h Host) bool { return !slices.Contains(core, h.Name) })
}

// main is the member's process in the cluster that holds Kubernetes' state.
func (h Host) main() state.EtcdProcess {
	return append(rules.Filter(h.Report.Processes, func(p state.EtcdProcess) bool { return p.Service == "etcd" }), state.EtcdProcess{})[0]
}

// splitMembers belong here, but run apart from the rest, as in the middle of a restore from a snapshot.
func (c Cluster) splitMembers() []string {
	id := c.view("etcd").ID
	return hostNames(rules.Filter(c.core(), func(h Host) bool { return id != "" && h.main().Cluster.ID != "" && h.main().Cluster.ID != id }))
}

// sameCluster goes by the cluster's ID. Where TLS is too broken to ask for it, either sign of kinship will do.
func (h Host) sameCluster(other Host) bool {
	a, b := h.main(), other.main()
	acquainted, oneCA := knows(a, b) || knows(b, a), slices.ContainsFunc(h.bundle(), other.bundle().HasCA)
	if a.Cluster.ID != "" && b.Cluster.ID != "" {
		return a.Cluster.ID == b.Cluster.ID || acquainted && oneCA
	}
	return acquainted || oneCA
}

func knows(p state.EtcdProcess, other state.EtcdProcess) bool {
	urls := slices.Concat(p.PeerURLs, p.Founders)
	for _, member := range p.Cluster.Members {
		urls = append(urls, member.PeerURLs...)
	}
	return len(other.PeerURLs) == 0 || state.Overlap(urls, other.PeerURLs)
}

// strangeClient tells a host with a working set of files under a CA of which the members have never heard.
func (c Cluster) strangeClient() func(Host) bool {
	// A host in the group etcd that has never been a member is judged like a client, and has no say.
	newcomer := func(h Host) bool { return len(h.memberLeaf()) == 0 && !h.main().Running && !h.main().HasData }
	settled := c
	if c.hasLeaves(nil) {
		settled.Hosts = c.where(func(h Host) bool { return h.Report != nil && h.Vars.IsMember() && !newcomer(h) })
	}
	candidates, ledger := settled.candidates(), c.ledger()
	var addresses pki.Names
	for _, member := range c.Members() {
		addresses = addresses.With(member.main().Advertised.Without(loopback))
	}
	ours := func(ca *x509.Certificate) bool {
		return candidates.HasCA(ca) || ledger.Retires(ca) || settled.wasReplaced(ca) || settled.wasLost(ca)
	}
	// Members that have lost every file know no CA, not even their own.
	cannotTell := len(c.started()) > 0 && !c.hasLeaves(nil)
	return func(h Host) bool {
		if cannotTell || h.Vars.IsMember() && !newcomer(h) || len(h.bundle()) == 0 || slices.ContainsFunc(h.bundle(), ours) {
			return false
		}
		if !h.Vars.IsMember() && (h.Client != nil || h.Report.HasEtcd || slices.ContainsFunc(h.bundle(), h.Report.Dir.HoldsKey)) {
			return true
		}
		// Kubespray's certificates name the members, which tells a host that was away when the CA was replaced.
		if own := h.Report.Dir.Leaves[NodeCert]; own.Leaf() != nil {
			return own.Works(h.bundle(), c.Now()) && !state.Overlap(pki.NamesOf(own.Leaf()), addresses)
		}
		return slices.ContainsFunc(h.Report.Dir.Copies, func(other Copy) bool { return other.HasKey && other.Issuer != "" })
	}
}

// wasReplaced reports a CA that a run has taken out of a member's ca.pem.
func (c Cluster) wasReplaced(ca *x509.Certificate) bool {
	return slices.ContainsFunc(c.Members(), func(h Host) bool { return h.Report.FormerCAs.HasCA(ca) })
}

// wasLost reports a CA that signed a member's certificate, now or before, and that nobody chose to replace.
func (c Cluster) wasLost(ca *x509.Certificate) bool {
	signedOnce := func(h Host) bool {
		return slices.ContainsFunc(h.Report.FormerLeaves, func(leaf *x509.Certificate) bool { return pki.SignedBy(leaf, ca) })
	}
	return !c.wasReplaced(ca) && (c.signed(ca) > 0 || slices.ContainsFunc(c.Members(), signedOnce))
}
