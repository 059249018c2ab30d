package policy

import (
	"crypto/x509"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
)

// EtcdReport is all that one host says about itself.
type EtcdReport struct {
	Clock     time.Time
	Addresses inventory.DefaultAddresses
	Dir       EtcdDir
	// Referenced are the files of the directory that a manifest or etcd's configuration names.
	Referenced []string `json:",omitempty"`
	// Unmanaged are the paths that etcd or the API server uses, and that lead to none of the directory's files.
	Unmanaged []string `json:",omitempty"`
	// Strays are the etcd processes that use the directory and are neither etcd nor etcd-events.
	Strays []int `json:",omitempty"`
	// Place is the same for two hosts that are one directory on one machine.
	Place string `json:",omitempty"`
	// FormerCAs and FormerLeaves are from a member's backups of ca.pem and of its own certificate.
	FormerCAs    []pki.CAID `json:",omitempty"`
	FormerLeaves pki.Certs  `json:",omitempty"`
	// Dialled are the names at which this member listens, or by which this API server reaches etcd.
	Dialled pki.Names `json:",omitempty"`
	// Processes are the etcd services that are installed. HasEtcd also counts data or a listener without one.
	Processes []EtcdProcess `json:",omitempty"`
	HasEtcd   bool          `json:",omitempty"`
	// HasAPIServer is true where a manifest or process uses this directory. APIServerStarted is zero while none runs.
	HasAPIServer     bool      `json:",omitempty"`
	APIServerStarted time.Time `json:",omitzero"`
	// StalePlugins are the network plugins with a process older than their certificates.
	StalePlugins []string `json:",omitempty"`
}

// EtcdHost joins a host's variables, which are trusted, to its report.
type EtcdHost struct {
	Name string
	Vars inventory.Etcd
	// Report is nil when the host did not answer; Problem then says why.
	Report  *EtcdReport
	Problem string
	// InPlay is false for a member that is outside --limit: it is asked, but never changed.
	InPlay bool
	// Skew is how far its clock is ahead of the controller's.
	Skew time.Duration
}

// EtcdCluster is everything that a plan rests on.
type EtcdCluster struct {
	Groups inventory.Groups
	// Hosts has every member, and the other hosts of the play.
	Hosts []EtcdHost
	// Controller is the controller's clock.
	Controller time.Time
}

func (c EtcdCluster) where(keep func(EtcdHost) bool) []EtcdHost {
	var hosts []EtcdHost
	for _, host := range c.Hosts {
		if keep(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func filter[List ~[]Item, Item any](list List, keep func(Item) bool) List {
	return slices.DeleteFunc(slices.Clone(list), func(item Item) bool { return !keep(item) })
}

func (c EtcdCluster) answered() []EtcdHost {
	return c.where(func(h EtcdHost) bool { return h.Report != nil && h.Vars.Managed() })
}

// Members are the members that answered.
func (c EtcdCluster) Members() []EtcdHost {
	return c.where(func(h EtcdHost) bool { return h.Vars.IsMember() && h.Report != nil && h.Vars.Managed() })
}

func (c EtcdCluster) absentMembers() []string {
	answered := hostNames(c.where(func(h EtcdHost) bool { return h.Report != nil && h.Vars.IsMember() }))
	return slices.DeleteFunc(c.Groups.Members(), func(name string) bool { return slices.Contains(answered, name) })
}

// targets are the hosts that this run may change.
func (c EtcdCluster) targets() []EtcdHost {
	return c.where(func(h EtcdHost) bool { return h.InPlay && h.Report != nil && len(h.kinds()) > 0 })
}

// skew is how far the members' time is ahead of the controller's.
func (c EtcdCluster) skew() time.Duration {
	var skews []time.Duration
	for _, member := range c.Members() {
		skews = append(skews, member.Skew)
	}
	return medianSkew(skews)
}

// Now is the cluster's time.
func (c EtcdCluster) Now() time.Time { return c.Controller.Add(c.skew()) }

func (c EtcdCluster) holders(ca *x509.Certificate) []EtcdHost {
	return slices.DeleteFunc(c.Members(), func(h EtcdHost) bool { return !h.Report.Dir.HoldsKey(ca) })
}

func (h EtcdHost) kinds() []Kind {
	var kinds []Kind
	if h.Vars.Managed() && h.Vars.IsMember() {
		kinds = append(kinds, MemberCert, AdminCert)
	}
	if h.Vars.Managed() && (h.Vars.NeedsNodeCert() || h.Report != nil && len(h.Report.Dir.PluginLinks) > 0) {
		kinds = append(kinds, NodeCert)
	}
	if h.Vars.Managed() && h.trusted() && h.Report != nil {
		kinds = append(kinds, h.Report.Dir.inUse()...)
	}
	return kinds
}

// Plugins are the network plugins. One whose links are on the host uses etcd, whatever the variables say.
func (h EtcdHost) Plugins() []inventory.Plugin {
	plugins := h.Vars.Plugins()
	for i, plugin := range plugins {
		linked := func(link PluginLink) bool { return path.Dir(link.Path) == path.Clean(plugin.CertDir) }
		plugins[i].UsesEtcd = plugin.UsesEtcd || h.Report != nil && slices.ContainsFunc(h.Report.Dir.PluginLinks, linked)
	}
	return plugins
}

func (h EtcdHost) bundle() pki.Certs { return h.Report.Dir.CA.Cert.Certs }

// memberLeaf is the certificate on disk or, when that is gone, the one still served.
func (h EtcdHost) memberLeaf() pki.Certs {
	leaf := h.Report.Dir.Leaves[MemberCert].Cert.Certs
	for _, process := range h.Report.Processes {
		if len(leaf) == 0 {
			leaf = process.Peer.Served
		}
	}
	return leaf
}

func (h EtcdHost) rejects(ca *x509.Certificate) bool {
	return slices.ContainsFunc(h.Report.Processes, func(p EtcdProcess) bool { return p.Rejects(ca) })
}

func hostNames(hosts []EtcdHost) []string {
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = host.Name
	}
	return names
}

// some keeps a list of hosts readable in a large fleet.
func some(names []string) string {
	const shown = 5
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// pluginsOnEtcd are the network plugins that use etcd on any host.
func (c EtcdCluster) pluginsOnEtcd() []inventory.Plugin {
	var all []inventory.Plugin
	for _, host := range c.targets() {
		for _, plugin := range host.Plugins() {
			if plugin.UsesEtcd && !slices.ContainsFunc(all, func(p inventory.Plugin) bool { return p.Name == plugin.Name }) {
				all = append(all, plugin)
			}
		}
	}
	return all
}
