package policy

import (
	"cmp"
	"slices"

	"clustercerts/internal/pki"
)

// NodeName is the host's name in Kubernetes. The host has a say only where the inventory leaves it the choice.
func (n KubeNode) NodeName() string {
	if n.Variables.NamesItself() && n.Observed != nil {
		return cmp.Or(n.Observed.Kubelet.NodeName, n.Variables.NodeName())
	}
	return n.Variables.NodeName()
}

// nodeNames refuses a name that a host chose for itself if it is another's too, or is no host name.
func nodeNames(nodes []KubeNode) (map[string]bool, error) {
	const hint = "give the host a hostname of its own, or set its kube_override_hostname"
	names, owners := map[string]bool{}, map[string]KubeNode{}
	for _, node := range nodes {
		name := node.NodeName()
		if other, taken := owners[name]; taken && (node.Variables.NamesItself() || other.Variables.NamesItself()) {
			return nil, Refuse(BadInventory, hint, "%s and %s would both be the node %s", other.Name(), node.Name(), name)
		}
		if parsed, _ := pki.ParseNames(name); node.Variables.NamesItself() && (!slices.Contains(parsed, name) || name[0] == '*') {
			return nil, Refuse(BadInventory, hint, "%s calls itself %q, which cannot be a node's name", node.Name(), name)
		}
		names[name], owners[name] = true, node
	}
	return names, nil
}
