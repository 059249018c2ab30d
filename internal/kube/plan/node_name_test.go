package plan

import (
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
)

func TestKubeAnEmptyOverrideLeavesTheNodeItsHostname(t *testing.T) {
	var empty inventory.Kube
	require.NoError(t, ansible.Decode(map[string]any{"inventory_hostname": "x", "kube_override_hostname": ""}, &empty))
	c := newKubeCluster(t, 366*kubeDay)
	c.w1.Variables.Name = "worker-a"
	require.Equal(t, "worker-a", c.w1.NodeName(), "otherwise the host has no say")

	c.w1.Variables.OverrideHostname = empty.OverrideHostname
	require.Equal(t, "w1", c.w1.NodeName())
	require.Contains(t, c.changes(), "worker-a kubelet.conf expired")

	for claimed, refusal := range map[string]string{"cp1": "would both be the node cp1", "*.example.test": "cannot be a node's name"} {
		c.w1.Observed.Kubelet.NodeName = claimed
		require.ErrorContains(t, c.plan().Unrepaired(c.nodes()), refusal)
		require.NotContains(t, c.plan().Hosts, "worker-a")
	}
}
