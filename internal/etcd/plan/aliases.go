package plan

import (
	"maps"
	"path"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func (c Change) dropsSharedKey() bool {
	return slices.ContainsFunc(c.Findings, func(f finding.Finding) bool { return f.Code == finding.SharedKey })
}

// SharedKeyFiles names the files with another host's key, which must not live on in a backup.
func SharedKeyFiles(want Wanted, dir Dir, changes []Change) []string {
	var names []string
	for _, change := range changes {
		// A repair that was killed half way has the new certificate, and so no longer the finding.
		resumes := change.Action == CommitKey && want.TakenKeys[dir.Leaves[change.Kind].Key.ID] != ""
		switch {
		case change.dropsSharedKey() && change.Action == IssueLeaf:
			names = append(names, change.Kind.KeyName(want.Host))
		case change.dropsSharedKey() || resumes:
			names = append(names, change.Name)
		}
	}
	return names
}

func aliasChanges(want Wanted, dir Dir) []Change {
	leaf, wanted := want.Leaves[NodeCert]
	if !wanted {
		return nil
	}
	var changes []Change
	for _, host := range slices.Sorted(maps.Keys(dir.Aliases)) {
		alias := dir.Aliases[host]
		isCopy := alias.Cert.Link == "" && alias.Key.Link == ""
		code, why := finding.AliasBroken, "the API server may use it, so it must lead to this host's own pair"
		if owner := want.ownerOf(alias, want.ControlPlanes); isCopy && owner != "" && cameByJoin(want, dir, host) {
			code, why = finding.SharedKey, "the API server uses it, but it is the pair of "+owner
		} else if isCopy && !want.Force && !want.Prune && len(rules.CheckLeaf(leaf, alias, want.Issuers, want.Now)) == 0 {
			continue
		}
		link := func(file state.File, source string) {
			if name := path.Base(file.Path); dir.Links[name] != source {
				changes = append(changes, Change{Action: LinkAlias, Name: name, Source: source, Findings: finding.One(code, file.Path, "%s", why)})
			}
		}
		link(alias.Cert.File, NodeCert.CertName(want.Host))
		link(alias.Key.File, NodeCert.KeyName(want.Host))
	}
	return changes
}

// cameByJoin tells the copy that kubeadm wrote from those that Kubespray puts on members. Kubespray's are
// adopted for as long as the member's own pair is Kubespray's too.
func cameByJoin(want Wanted, dir Dir, aliasHost string) bool {
	if !slices.Contains(want.Referenced, NodeCert.CertName(aliasHost)) {
		return false
	}
	_, isMember := want.Leaves[MemberCert]
	ownIsOurs := slices.Contains(pki.NamesOf(dir.Leaves[NodeCert].Leaf()), noPeerAddress)
	return !isMember || ownIsOurs || want.Replaces(leafChanges(want, dir), NodeCert.CertName(want.Host))
}

// checkOwnKey finds another control plane's pair under this host's own name.
func checkOwnKey(want Wanted, dir Dir) []finding.Finding {
	hosts := slices.Clone(want.ControlPlanes)
	// A link may also bear the name of a control plane that has left the inventory.
	for _, host := range slices.Sorted(maps.Keys(dir.Aliases)) {
		if dir.Aliases[host].Cert.Link != "" {
			hosts = append(hosts, host)
		}
	}
	own := dir.Leaves[NodeCert]
	if owner := want.ownerOf(own, hosts); owner != "" {
		return finding.One(finding.SharedKey, own.Cert.Path, "it is the pair of %s, and this host needs a key of its own", owner)
	}
	return nil
}

// checkLoginKey is checkOwnKey for a pair whose subject must stay. Kubespray's copy on a member is left until it is reissued anyway.
func checkLoginKey(want Wanted, kind Kind, pair state.Pair, reissued bool) []finding.Finding {
	_, isMember := want.Leaves[MemberCert]
	owner := want.ownerOf(pair, nil)
	if owner == "" || isMember && kind != NodeCert && !reissued {
		return nil
	}
	return finding.One(finding.SharedKey, pair.Cert.Path, "its key is that of %s, and this host needs one of its own", owner)
}

// ownerOf returns the other host whose pair this is, or "". A subject of the operator's choosing may be shared on purpose.
func (w Wanted) ownerOf(pair state.Pair, hosts []string) string {
	cert := pair.Leaf()
	if cert == nil || !strings.HasPrefix(cert.Subject.CommonName, "etcd-node-") {
		return ""
	}
	if owner := namedOther(pair, w.Host, hosts); owner != "" {
		return owner
	}
	// The subject proves nothing after a renewal, or where two names have the same first label.
	if pair.Interrupted() {
		return ""
	}
	return w.TakenKeys[pair.Key.ID]
}

// namedOther returns the one of hosts that the certificate's subject names, unless it names self.
func namedOther(pair state.Pair, self string, hosts []string) string {
	names := func(host string) bool {
		return pair.Leaf() != nil && pair.Leaf().Subject.CommonName == Identity(NodeCert, host, nil, 0).CommonName
	}
	if i := slices.IndexFunc(hosts, names); i >= 0 && !names(self) {
		return hosts[i]
	}
	return ""
}

// keyOwners gives each control plane's client key to one host: the first that has it under its own subject.
type keyOwners map[pki.KeyID]string

func (c Cluster) keyOwners() keyOwners {
	owners, controlPlanes := keyOwners{}, c.Groups.ControlPlanes()
	for _, name := range slices.Backward(controlPlanes) {
		for _, host := range c.where(func(h Host) bool { return h.Name == name && h.Report != nil }) {
			if own := host.Report.Dir.Leaves[NodeCert]; own.Key.ID.Fits(own.Leaf()) && namedOther(own, name, controlPlanes) == "" {
				owners[own.Key.ID] = name
			}
		}
	}
	return owners
}

// takenFrom returns the keys that are not the control plane's to use.
func (o keyOwners) takenFrom(host Host) map[pki.KeyID]string {
	if !host.Vars.IsControlPlane() {
		return nil
	}
	taken := maps.Clone(o)
	maps.DeleteFunc(taken, func(_ pki.KeyID, owner string) bool { return owner == host.Name })
	return taken
}
