package plan

import (
	"cmp"
	"slices"

	"clustercerts/internal/finding"
)

// NodeName is the host's name in Kubernetes. The host has a say only where the inventory leaves it the choice.
func (n Node) NodeName() string {
	if n.Variables.NamesItself() && n.Observed != nil {
		return cmp.Or(n.Observed.Kubelet.NodeName, n.Variables.NodeName())
	}
	return n.Variables.NodeName()
}

// checkNodeNames finds each host that chose a name which is another's too, or is no host name.
func checkNodeNames(nodes []Node) map[string]error {
	const hint = "give the host a hostname of its own, or set its kube_override_hostname"
	faults, owners := map[string]error{}, map[string][]string{}
	for _, node := range nodes {
		owners[node.NodeName()] = append(owners[node.NodeName()], node.Name())
	}
	for _, node := range nodes {
		switch name := node.NodeName(); {
		case !node.Variables.NamesItself():
		case len(owners[name]) > 1:
			faults[node.Name()] = finding.Refuse(finding.BadInventory, hint,
				"%s and %s would both be the node %s", owners[name][0], owners[name][1], name)
		case !slices.Contains(ValidNames(name), name) || name[0] == '*':
			faults[node.Name()] = finding.Refuse(finding.BadInventory, hint, "%s calls itself %q, which cannot be a node's name", node.Name(), name)
		}
	}
	return faults
}
