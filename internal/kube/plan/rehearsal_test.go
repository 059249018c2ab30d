package plan

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func (c *kubeCluster) blocked(node *Node) map[string]finding.Code {
	causes := map[string]finding.Code{}
	for _, blocked := range c.plan().Hosts[node.Name()].Blocked {
		causes[blocked.Name] = blocked.Cause
	}
	return causes
}

// Whoever could connect before a run can connect after it.
func TestARenewalThatWouldShutSomeoneOutIsNotMade(t *testing.T) {
	for name, test := range map[string]struct {
		arrange func(*kubeCluster)
		blocked []string
	}{
		"a worker's clock is behind": {func(c *kubeCluster) { c.w1.Skew = -time.Hour }, []string{APIServerCert, KubeletClientCert}},
		"a worker's clock is ahead":  {func(c *kubeCluster) { c.w1.Skew = time.Hour }, nil},
		"a worker lacks the CA that now signs": {func(c *kubeCluster) {
			next := c.newCA("next", 10*kubeYear)
			for _, node := range []*Node{c.cp1, c.cp2} {
				pair := node.Observed.Authorities[ClusterCA]
				pair.Cert.Certs, pair.Key.ID = append(pki.Certs{next.Cert}, pair.Cert.Certs...), pki.KeyIDOf(next.Cert.PublicKey)
				node.Observed.Authorities[ClusterCA] = pair
			}
		}, []string{APIServerCert, KubeletClientCert}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newKubeCluster(t, 300*kubeDay)
			test.arrange(c)
			want := map[string]finding.Code{}
			for _, credential := range test.blocked {
				want[credential] = finding.WouldLoseClient
			}
			require.Equal(t, want, c.blocked(c.cp1))
			require.NotNil(t, c.change(c.cp1, AdminConf).Issue, "the rest goes on")
		})
	}
}

func TestACertificateThatHasExpiredIsRenewedWhateverAClientsClockSays(t *testing.T) {
	c := newKubeCluster(t, 400*kubeDay)
	c.w1.Skew = -time.Hour
	require.Empty(t, c.blocked(c.cp1))
}

func TestANameThatTheCAForbidsIsRefusedBeforeSigning(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.cas[ClusterCA].Cert.ExcludedDNSDomains = []string{"forbidden.test"}
	c.cp1.Variables.SupplementaryNames = []string{"api.forbidden.test"}

	require.Equal(t, map[string]finding.Code{APIServerCert: finding.WouldNotServe}, c.blocked(c.cp1))
	require.ErrorContains(t, c.plan().Unrepaired(c.nodes()), "forbid api.forbidden.test")
}

func TestALoginThatIsLeftAloneFailsTheRunOnceItIsEnding(t *testing.T) {
	for cause, estrange := range map[finding.Code]func(*kubeCluster){
		finding.CADiffers:          func(c *kubeCluster) { delete(c.w1.Observed.Authorities, ClusterCA) },
		finding.ForeignCertificate: func(c *kubeCluster) { c.w1.Observed.Kubelet.NodeName = "other" },
	} {
		for age, want := range map[time.Duration]map[string]finding.Code{300 * kubeDay: {}, 360 * kubeDay: {KubeletConf: cause}} {
			c := newKubeCluster(t, age)
			estrange(c)
			require.Equal(t, want, c.blocked(c.w1))
		}
	}
}

func TestEveryHostChecksItsLoginsWhenAnAPIServerGetsANewCertificate(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	checked := func() []string {
		round, err := Next(Cluster{Nodes: c.nodes(), Controller: c.now})
		require.NoError(t, err)
		return slices.Sorted(maps.Keys(round.Checks))
	}
	require.Empty(t, checked())
	c.edit(c.cp2, AdminConf, func(login *state.Credential) { login.Key.ID = "" })
	require.Equal(t, []string{"cp2"}, checked())
	c.edit(c.cp1, APIServerCert, func(pair *state.Credential) { pair.Key.ID = "" })
	require.Equal(t, []string{"cp1", "cp2", "w1"}, checked())
}
