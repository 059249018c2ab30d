package plan

import (
	"maps"
	"path"
	"slices"
	"strings"

	"clustercerts/internal/finding"
)

// hasUsers reports whether etcd's RBAC is on. A client certificate's CN is then its user, and a new one would be shut out.
func (c Cluster) hasUsers() bool {
	return slices.ContainsFunc(c.Members(), func(h Host) bool { return h.main().HasUsers })
}

// withOwnLogins treats another host's pair that the API server loads as one of this host's own, where its subject
// matters. It is then renewed in place, and not replaced by a link to a pair with another subject.
func (h Host) withOwnLogins(hasUsers bool) Host {
	if h.Report == nil || len(h.Report.Dir.Aliases) == 0 {
		return h
	}
	report := *h.Report
	dir := &report.Dir
	dir.Leaves, dir.Aliases = maps.Clone(dir.Leaves), maps.Clone(dir.Aliases)
	for other, alias := range dir.Aliases {
		cert, name := alias.Leaf(), NodeCert.CertName(other)
		if !alias.HasKey() || alias.Cert.Link != "" || alias.Key.Link != "" || !slices.Contains(report.Referenced, name) {
			continue
		}
		if hasUsers || !strings.HasPrefix(cert.Subject.CommonName, "etcd-") {
			dir.Leaves[NodeCert.At(name, NodeCert.KeyName(other))] = alias
			delete(dir.Aliases, other)
		}
	}
	h.Report = &report
	return h
}

func (c Cluster) withOwnLogins() Cluster {
	hasUsers := c.hasUsers()
	c.Hosts = slices.Clone(c.Hosts)
	for i, host := range c.Hosts {
		c.Hosts[i] = host.withOwnLogins(hasUsers)
	}
	return c
}

// pluginSubjectChange finds a network plugin that would get another CN with its new link, as after its host was renamed.
func (o Order) pluginSubjectChange() (link PluginLink, newName string, changes bool) {
	own := o.Host.Report.Dir.Leaves[NodeCert].Leaf()
	for _, link := range o.Host.Report.Dir.PluginLinks {
		if link.CommonName == "" || own != nil || !o.Wanted.Replaces(o.Changes, link.Path) {
			continue
		}
		if name := o.Wanted.Leaves[NodeCert].Identity.CommonName; name != link.CommonName {
			return link, name, true
		}
	}
	return PluginLink{}, "", false
}

// checkPluginKeepsItsUser is the one change of a user that no renewal can avoid by itself.
func (o Order) checkPluginKeepsItsUser() error {
	link, name, changes := o.pluginSubjectChange()
	if !changes {
		return nil
	}
	hint := "copy it to " + o.Wanted.path(NodeCert.CertName(o.Host.Name)) + ", and " +
		path.Join(path.Dir(link.Path), "key.pem") + " to " + NodeCert.KeyName(o.Host.Name) + " beside that"
	return finding.Refuse(finding.WouldLoseClient, hint,
		"refusing to go on: on %s, %s is the etcd user %s, and would become %s", o.Host.Name, link.Path, link.CommonName, name)
}
