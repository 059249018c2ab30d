package plan

import (
	"crypto/x509"
	"path"
	"slices"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Report is all that one host says about itself.
type Report struct {
	Clock     time.Time
	Addresses inventory.DefaultAddresses
	Dir       Dir
	// Referenced are the files of the directory that a manifest or etcd's configuration names.
	Referenced []string `json:",omitempty"`
	// Unmanaged are the paths that etcd or the API server uses, and that lead to none of the directory's files.
	Unmanaged []string `json:",omitempty"`
	// Strays are the etcd processes that use the directory and are neither etcd nor etcd-events.
	Strays []int `json:",omitempty"`
	// Place is the same for two hosts that are one directory on one machine.
	Place string `json:",omitempty"`
	// FormerCAs and FormerLeaves are from a member's backups of ca.pem and of its own certificate.
	FormerCAs    pki.Certs `json:",omitempty"`
	FormerLeaves pki.Certs `json:",omitempty"`
	// Dialled are the names at which this member listens, or by which this API server reaches etcd.
	Dialled pki.Names `json:",omitempty"`
	// Processes are the etcd services that are installed. HasEtcd also counts data or a listener without one.
	Processes []state.EtcdProcess `json:",omitempty"`
	HasEtcd   bool                `json:",omitempty"`
	// HasAPIServer is true where a manifest or process uses this directory. APIServerStarted is zero while none runs.
	HasAPIServer     bool      `json:",omitempty"`
	APIServerStarted time.Time `json:",omitzero"`
	// Kube is set on a control plane.
	Kube KubeTrust `json:",omitzero"`
	// RunningPlugins are the network plugins on etcd that have a process, and StalePlugins those with one older than their certificates.
	RunningPlugins, StalePlugins []string `json:",omitempty"`
	// Client is the ID of the declared client that the report is about, if any.
	Client string `json:",omitempty"`
}

// Host joins a host's variables, which are trusted, to its report.
type Host struct {
	Name string
	Vars inventory.Etcd
	// Report is nil when the host did not answer; Problem then says why.
	Report  *Report
	Problem string
	// InPlay is false for a member that is outside --limit: it is asked, but never changed.
	InPlay bool
	// Skew is how far its clock is ahead of the controller's.
	Skew time.Duration
	// Redate asks for new dates on every leaf, due or not.
	Redate bool
	// Client is set where this stands for a declared client, and not for a machine.
	Client *Client
}

// Cluster is everything that a plan rests on.
type Cluster struct {
	Groups inventory.Groups
	// Hosts has every member, and the other hosts of the play.
	Hosts []Host
	// Controller is the controller's clock.
	Controller time.Time
	// outside is the CA of an outside signer that signs every leaf.
	outside *x509.Certificate
}

func (c Cluster) where(keep func(Host) bool) []Host {
	var hosts []Host
	for _, host := range c.Hosts {
		if keep(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}

func (c Cluster) answered() []Host {
	return c.where(func(h Host) bool { return h.Report != nil && h.Vars.Managed() })
}

// Members are the members that answered.
func (c Cluster) Members() []Host {
	return c.where(func(h Host) bool { return h.Vars.IsMember() && h.Report != nil && h.Vars.Managed() })
}

func (c Cluster) absentMembers() []string {
	answered := hostNames(c.where(func(h Host) bool { return h.Report != nil && h.Vars.IsMember() }))
	return slices.DeleteFunc(c.Groups.Members(), func(name string) bool { return slices.Contains(answered, name) })
}

// targets are the hosts that this run may change.
func (c Cluster) targets() []Host {
	return c.where(func(h Host) bool { return h.InPlay && h.Report != nil && h.isManaged() })
}

// skew is how far the members' time is ahead of the controller's.
func (c Cluster) skew() time.Duration {
	var skews []time.Duration
	for _, member := range c.Members() {
		skews = append(skews, member.Skew)
	}
	return rules.MedianSkew(skews)
}

// Now is the cluster's time.
func (c Cluster) Now() time.Time { return c.Controller.Add(c.skew()) }

// holders are the members that sign with the CA, and hand its key to the others.
func (c Cluster) holders(ca *x509.Certificate) []Host {
	if c.signsOutside(ca) {
		return nil
	}
	return slices.DeleteFunc(c.Members(), func(h Host) bool { return !h.Report.Dir.HoldsKey(ca) })
}

func (h Host) kinds() []Kind {
	if h.Client != nil {
		return []Kind{ClientKind(h.Client.EtcdClient)}
	}
	var kinds []Kind
	for _, credential := range Credentials {
		if h.Vars.Managed() && credential.neededBy(h) {
			kinds = append(kinds, Kind(credential.Name))
		}
	}
	if h.Vars.Managed() && h.trusted() && h.Report != nil {
		kinds = append(kinds, h.Report.Dir.inUse()...)
	}
	return kinds
}

// Plugins are the network plugins. One whose links are on the host uses etcd, whatever the variables say.
func (h Host) Plugins() []inventory.Plugin {
	plugins := h.Vars.Plugins()
	for i, plugin := range plugins {
		plugins[i].UsesEtcd = plugin.UsesEtcd || h.hasLinksOf(plugin)
	}
	return plugins
}

func (h Host) hasLinksOf(plugin inventory.Plugin) bool {
	linked := func(link PluginLink) bool { return path.Dir(link.Path) == path.Clean(plugin.CertDir) }
	return h.Report != nil && slices.ContainsFunc(h.Report.Dir.PluginLinks, linked)
}

func (h Host) bundle() pki.Certs { return h.Report.Dir.CA.Cert.Certs }

// memberLeaf is the certificate on disk or, when that is gone, the one still served.
func (h Host) memberLeaf() pki.Certs {
	leaf := h.Report.Dir.Leaves[MemberCert].Cert.Certs
	for _, process := range h.Report.Processes {
		if len(leaf) == 0 {
			leaf = process.Peer.Served
		}
	}
	return leaf
}

func (h Host) rejects(ca *x509.Certificate) bool {
	return slices.ContainsFunc(h.Report.Processes, func(p state.EtcdProcess) bool { return p.Rejects(ca) })
}

func hostNames(hosts []Host) []string {
	names := make([]string, len(hosts))
	for i, host := range hosts {
		names[i] = host.Name
	}
	return names
}

// pluginsOnEtcd are the network plugins that use etcd on any host. One with no files and no process is yet to be installed.
func (c Cluster) pluginsOnEtcd() []inventory.Plugin {
	var all []inventory.Plugin
	for _, host := range c.targets() {
		for _, plugin := range host.Plugins() {
			isThere := host.hasLinksOf(plugin) || slices.Contains(host.Report.RunningPlugins, plugin.Name)
			if isThere && !slices.ContainsFunc(all, func(p inventory.Plugin) bool { return p.Name == plugin.Name }) {
				all = append(all, plugin)
			}
		}
	}
	return all
}
