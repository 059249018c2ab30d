package inventory

import "slices"

// Kubespray accepts each group under its old name too, and derives k8s_cluster when it is absent.
var (
	memberGroups       = []string{"etcd"}
	controlPlaneGroups = []string{"kube_control_plane", "kube-master"}
	clusterGroups      = slices.Concat(controlPlaneGroups,
		[]string{"kube_node", "kube-node", "calico_rr", "calico-rr", "k8s_cluster", "k8s-cluster"})
)

// Host says who a host is. Every survey's variables embed it.
type Host struct {
	Name   HostName `json:"inventory_hostname" validate:"required"`
	Groups []string `json:"group_names"`
}

// IsMember reports whether the host runs etcd.
func (h Host) IsMember() bool { return h.in(memberGroups) }

// IsControlPlane reports whether the host runs an API server.
func (h Host) IsControlPlane() bool { return h.in(controlPlaneGroups) }

// InCluster reports whether the host runs a kubelet.
func (h Host) InCluster() bool { return h.in(clusterGroups) }

func (h Host) in(groups []string) bool {
	return slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(h.Groups, group) })
}

// Groups is Ansible's "groups" variable.
type Groups map[string][]string

// Members lists the etcd hosts in inventory order.
func (g Groups) Members() []string { return g.hosts(memberGroups) }

// ControlPlanes lists the API servers' hosts.
func (g Groups) ControlPlanes() []string { return g.hosts(controlPlaneGroups) }

// All lists every host of the cluster, members first.
func (g Groups) All() []string { return g.hosts(slices.Concat(memberGroups, clusterGroups)) }

func (g Groups) hosts(groups []string) []string {
	var hosts []string
	seen := map[string]bool{}
	for _, group := range groups {
		for _, host := range g[group] {
			if !seen[host] {
				seen[host], hosts = true, append(hosts, host)
			}
		}
	}
	return hosts
}
