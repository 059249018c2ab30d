package plan

import (
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// KubeTrust is whom a control plane's API server lets in. With a way into etcd, they can read all that is there.
type KubeTrust struct {
	// Admits are its CAs, and the keys of its service accounts.
	Admits []pki.CAID
	// Ledger is what Kubernetes' rotations have retired. It is empty during one, when the hosts may differ.
	Ledger state.Ledger `json:",omitempty"`
}

// kubeMark is before Kubernetes' entries in etcd's ledger.
const kubeMark = "kube:"

func (c Cluster) kubeLedger() state.Ledger {
	var all state.Ledger
	for _, host := range c.answered() {
		all = all.Merged(host.Report.Kube.Ledger)
	}
	return all.Marked(kubeMark)
}

// restored are the control planes that are back from before a rotation of Kubernetes' CAs.
// While they cannot reach etcd, the copied credentials that they would admit are of no use.
func (c Cluster) restored() []Host {
	ledger := c.ledger().Merged(c.kubeLedger())
	isRetired := func(id pki.CAID) bool { return ledger[kubeMark+id].Retired }
	return c.where(func(h Host) bool {
		return h.InPlay && h.Report != nil && slices.ContainsFunc(h.Report.Kube.Admits, isRetired)
	})
}

func (c Cluster) refuseRestored() *finding.Refusal {
	hosts := c.restored()
	if len(hosts) == 0 {
		return nil
	}
	return &finding.Refusal{
		Code: finding.CARetired,
		Message: "refusing to repair etcd's files on " + finding.Some(hostNames(hosts)) +
			": its API server would let in a CA or key that a rotation has retired",
		Hint: "run rotate_all.yml -e kube_certs_rotate_until=finish, which repairs the whole host. If no control plane has the newer CA, " +
			"run recover_etcd.yml, which lets the old credentials back in, and then rotate_all.yml",
	}
}

// withoutRestored has an ordinary run treat them as if they were outside --limit.
func (c Cluster) withoutRestored() Cluster {
	restored := hostNames(c.restored())
	c.Hosts = slices.Clone(c.Hosts)
	for i, host := range c.Hosts {
		c.Hosts[i].InPlay = host.InPlay && !slices.Contains(restored, host.Name)
	}
	return c
}
