package plan

import (
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func (w Wanted) policy() rules.Policy { return rules.Policy{Key: w.Key, Life: w.Validity} }

// enforced returns the policy's reasons to renew. Where it is not enforced, they are only noted for the audit.
func (c *hostCheck) enforced(pair state.Pair) []finding.Finding {
	if c.want.Enforce {
		return c.want.policy().Check(pair.Cert)
	}
	c.Unenforced = append(c.Unenforced, c.want.policy().Note(pair.Cert)...)
	return nil
}

// usualBalancerName is a default of Kubespray's up to 2.29, which asks for it even with no load balancer.
const usualBalancerName = "lb-apiserver.kubernetes.local"

// spared are the names that pruning leaves although no variable has them: Kubespray would put them back from the control
// planes' facts, or a host dials them. It is nil while a control plane has not answered, since its facts are unknown.
func spared(nodes []Node) pki.Names {
	names := pki.Names{usualBalancerName, "::1"}
	for _, node := range nodes {
		if node.Observed == nil && node.isControlPlane() {
			return nil
		}
		if node.Observed == nil {
			continue
		}
		for _, credential := range node.Observed.Credentials {
			if credential.Config != nil {
				names = append(names, credential.Config.ServerName...)
			}
		}
		if node.isControlPlane() {
			_, second, _ := node.Variables.Stacks(node.Observed.Addresses)
			names = slices.Concat(names, second, ValidNames(node.NodeName()), node.Observed.FullNames)
		}
	}
	return pki.Names{}.With(names)
}

// pruned drops from the API server's certificate the names that nothing asks for.
func (c *hostCheck) pruned(want rules.Leaf, path string) rules.Leaf {
	if c.want.spared == nil {
		c.warn(finding.New(finding.HostAbsent, path, "it is not pruned, because a control plane did not answer and any name may be that one's"))
		return want
	}
	asked := want.Required.With(c.want.names, c.want.spared)
	want.Identity.Names = rules.Filter(want.Identity.Names, func(name string) bool {
		return slices.Contains(asked, name) || c.isControlPlanes(name)
	})
	want.Exact = true
	return want
}

// isControlPlanes reports a name in any domain that begins like one of the control planes', as ansible_fqdn mostly does.
func (c *hostCheck) isControlPlanes(name string) bool {
	return !pki.IsAddress(name) && slices.Contains(c.want.names, firstLabel(name))
}

// signKubelet replaces a kubelet's self-signed certificate by one from the cluster's CA. It takes no name from the old one.
func (c *hostCheck) signKubelet(change *Change, kind Kind, want rules.Leaf, serving state.Credential) {
	reasons := finding.One(finding.SelfSigned, serving.Path(), "it is not from the cluster's CA")
	if !slices.ContainsFunc(want.Identity.Names, pki.IsAddress) {
		c.block(change.Name, reasons, finding.BadInventory, "the inventory has no ip for this host, by which its clients would verify it")
		return
	}
	c.order(change, kind.CA, want.Identity, serving.Pair, reasons)
}
