package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func TestAPolicyIsNotedUntilItIsEnforced(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.w1.Variables.KeyAlgorithm = "ECDSA-P384"
	assert.Empty(t, c.changes())
	assert.Equal(t, "policy_differs", kubeCodes(c.plan().Hosts["w1"].Unenforced))

	c.w1.Variables.Enforce = true
	assert.Equal(t, []string{"w1 kubelet key_type_differs"}, c.changes(), "a kubelet that rotates its login chooses that key itself")
	issue := c.change(c.w1, KubeletCert).Issue
	assert.Empty(t, issue.Keep)
	assert.Equal(t, pki.KeySpec{Type: "ecdsa", Bits: 384}, issue.NewKey)
}

func TestAShorterLifeKeepsTheKeyAndALongerOneChangesNothing(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	vars := &c.cp1.Variables
	vars.KeyAlgorithm, vars.Enforce, vars.Validity = "ECDSA-P256", true, inventory.Duration(2*kubeYear)
	assert.Empty(t, c.changes())

	vars.Validity = inventory.Duration(90 * kubeDay)
	assert.Len(t, c.changes(), len(Kinds)-1)
	assert.Contains(t, c.changes(), "cp1 admin.conf life_too_long")
	assert.Equal(t, c.cp1.Observed.Credentials[AdminConf].Key.ID, c.change(c.cp1, AdminConf).Issue.Keep)
}

func TestPruningSparesWhatKubesprayWouldPutBackAndWhatIsDialled(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	kept := pki.Names{"cp2", "cp2.example.com", "rack7.example.com", "198.51.100.2", "::1", usualBalancerName, "dialled.example.com"}
	c.issue(c.cp1, APIServerCert, c.began, func(identity *pki.Identity, _ *pki.CA) {
		identity.Names = identity.Names.With(kept, pki.Names{"old.example.com", "192.0.2.99"})
	})
	c.cp2.Observed.FullNames, c.cp2.Observed.Addresses.V4 = pki.Names{"rack7.example.com"}, "198.51.100.2"
	c.edit(c.w1, KubeletConf, func(login *state.Credential) { login.Config.ServerName = pki.Names{"dialled.example.com"} })
	assert.Empty(t, c.changes())

	c.cp1.Variables.Prune = true
	assert.Equal(t, []string{"cp1 apiserver extra_names"}, c.changes())
	had := pki.NamesOf(c.cp1.Observed.Credentials[APIServerCert].Leaf())
	assert.Equal(t, pki.Names{"old.example.com", "192.0.2.99"}, had.Without(c.change(c.cp1, APIServerCert).Issue.Identity.Names))

	c.cp2.Observed = nil
	assert.Empty(t, c.changes())
	assert.Equal(t, "host_absent", c.warnings(c.cp1))
}

func TestAKubeletIsSignedForTheInventorysNamesAlone(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.issue(c.w1, KubeletCert, c.began, func(identity *pki.Identity, _ *pki.CA) { identity.Names = pki.Names{"kubernetes"} })
	c.w1.Variables.SignKubelets = true

	assert.Equal(t, []string{"w1 kubelet self_signed"}, c.changes())
	assert.Equal(t, []string{"w1 kubelet"}, c.restarts())
	issue := c.change(c.w1, KubeletCert).Issue
	assert.Equal(t, ClusterCA, issue.CA)
	assert.Equal(t, pki.Names{"w1", "192.0.2.3"}, issue.Identity.Names)

	c.issue(c.w1, KubeletCert, c.began, func(identity *pki.Identity, ca *pki.CA) { *identity, *ca = issue.Identity, c.cas[ClusterCA] })
	assert.Empty(t, c.changes())
	c.w1.Variables.IP = "192.0.2.4"
	assert.Equal(t, []string{"w1 kubelet missing_names"}, c.changes())
}

func TestAKubeletWithNoAddressInTheInventoryIsNotSigned(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.w1.Variables.SignKubelets, c.w1.Variables.IP, c.w1.Observed.Addresses.V4 = true, "", "192.0.2.1"
	assert.Empty(t, c.changes())
	assert.Equal(t, finding.BadInventory, c.refusal())
}
