package plan

import (
	"crypto/x509"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func TestKubeWith300DaysLeftNothingChangesOrRestarts(t *testing.T) {
	c := newKubeCluster(t, 65*kubeDay)
	// kubeadm 1.30 dates a renewed certificate from the day that the CA was made.
	c.issue(c.cp1, AdminConf, c.began.Add(-3*kubeYear), func(id *pki.Identity, _ *pki.CA) { id.Validity = 4 * kubeYear })

	for host, verdict := range c.plan().Hosts {
		require.Empty(t, verdict.Findings(), host)
		require.Empty(t, verdict.Restarts, host)
	}
}

func TestKubeTheControlPlaneThatWasLeftOutIsRenewed(t *testing.T) {
	c := newKubeCluster(t, 250*kubeDay)
	for _, kind := range Kinds {
		c.issue(c.cp1, kind.Name, c.now, nil)
	}
	c.issue(c.w1, KubeletCert, c.now, nil)

	var want []string
	for _, kind := range Kinds {
		if kind.Name != KubeletConf { // which the kubelet is yet to rotate
			want = append(want, "cp2 "+kind.Name+" renewal_due")
		}
	}
	require.Equal(t, want, c.changes())
	require.Equal(t, []string{"cp2 kubelet", "cp2 kube-controller-manager", "cp2 kube-scheduler"}, c.restarts())
}

func TestKubeAnUpgradeRenewsWhatItLeftDueOrNot(t *testing.T) {
	c := newKubeCluster(t, time.Hour)
	c.cp1.BeforeUpgrade = map[string]bool{}
	for _, serial := range c.cp1.Observed.Serials() {
		c.cp1.BeforeUpgrade[serial] = true
	}
	for _, kind := range Kinds {
		if kind.Name != SuperAdminConf && kind.Name != KubeletConf {
			c.issue(c.cp1, kind.Name, c.now, nil)
		}
	}
	require.Equal(t, []string{"cp1 super-admin.conf left_by_upgrade"}, c.changes())
}

func TestKubeRenewalKeepsAControlPlanesIdentityAndKey(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.issue(c.cp1, AdminConf, c.began.Add(-kubeYear), func(id *pki.Identity, _ *pki.CA) { id.Organization = []string{"system:masters"} })
	c.cp1.Variables.Validity = inventory.Duration(2 * kubeYear)

	issue := c.change(c.cp1, AdminConf).Issue
	require.Equal(t, c.cp1.Observed.Credentials[AdminConf].Leaf().RawSubject, issue.Identity.RawSubject)
	issue.Identity.RawSubject = nil
	require.Equal(t, pki.Identity{
		CommonName: "kubernetes-admin", Organization: []string{"system:masters"}, Usages: kubeClientOnly, Validity: 2 * kubeYear,
	}, issue.Identity)
	require.Equal(t, c.cp1.Observed.Credentials[AdminConf].Key.ID, issue.Keep)
}

func TestKubeNothingIsKeptFromAnotherCAsCertificate(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.issue(c.cp1, "scheduler.conf", c.began, func(id *pki.Identity, ca *pki.CA) {
		id.Organization, *ca = []string{"system:masters"}, c.newCA("ca", kubeYear)
	})
	require.Equal(t, []string{"cp1 scheduler.conf wrong_issuer"}, c.changes())
	require.Empty(t, c.change(c.cp1, "scheduler.conf").Issue.Identity.Organization)
}

func TestKubeNewAPIServerNamesAreAddedWithNoRestart(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	old := pki.NamesOf(c.cp1.Observed.Credentials[APIServerCert].Leaf())
	c.cp1.Variables.SupplementaryNames = []string{"API.example.test"}
	c.cp1.Variables.LoadBalancer = map[string]any{"address": "192.0.2.100", "port": 443}
	c.cp2.Variables.IP = "192.0.2.22"

	names := c.change(c.cp1, APIServerCert).Issue.Identity.Names
	require.ElementsMatch(t, old.With(pki.Names{"api.example.test", "192.0.2.100", "192.0.2.22"}), names)
	require.Contains(t, c.changes(), "cp2 etcd/peer missing_names")
	require.Empty(t, c.restarts())
	require.Equal(t, []Restart{{Component: APIServer}}, c.plan().Hosts["cp1"].Restarts, "it is to be verified")

	c.cp1.Variables.SupplementaryNames = []string{"not a name"}
	require.ErrorContains(t, c.plan().Unrepaired(c.nodes()), "cp1: supplementary_addresses_in_ssl_keys")
}

func TestKubeletConfThatEmbedsACertificate(t *testing.T) {
	t.Run("is pointed at a valid rotating one", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		c.embed(c.w1, c.began.Add(-kubeYear))
		require.Equal(t, []string{"w1 kubelet.conf expired,embedded_certificate"}, c.changes())
		require.Nil(t, c.change(c.w1, KubeletConf).Issue)
	})
	t.Run("gets a new one when both have expired", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		c.issue(c.w1, KubeletConf, c.began.Add(-kubeYear), nil)
		c.embed(c.w1, c.began.Add(-kubeYear))
		change := c.change(c.w1, KubeletConf)
		require.True(t, change.UseCurrent)
		require.Empty(t, change.Issue.Keep, "the key is made on the worker")
		require.Equal(t, []string{"w1 kubelet"}, c.restarts())
	})
	t.Run("is left while it is not due and there is no other", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		c.embed(c.w1, c.began)
		c.w1.Observed.Kubelet.Current = state.Pair{}
		require.Empty(t, c.changes())
	})
}

func TestKubeletIsLeftToRotateUntilItHasFailedTo(t *testing.T) {
	for _, test := range []struct {
		left          time.Duration
		rotates, ours bool
	}{{40 * kubeDay, true, false}, {30 * kubeDay, true, true}, {100 * kubeDay, false, true}} {
		c := newKubeCluster(t, kubeDay)
		c.issue(c.w1, KubeletConf, c.now.Add(test.left-kubeYear), nil)
		c.w1.Observed.Kubelet.Rotates = test.rotates
		require.Equal(t, test.ours, len(c.changes()) == 1, "%+v", test)
	}
}

func TestKubeAWorkerGetsOnlyWhatTheInventorySaysOfIt(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	claim := func(id *pki.Identity, ca *pki.CA) {
		*ca = c.cas[ClusterCA]
		id.CommonName, id.Organization, id.Names = "system:node:cp1", []string{"system:masters"}, pki.Names{"kubernetes"}
		id.Usages = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
	}
	for _, name := range []string{KubeletConf, KubeletCert, AdminConf, APIServerCert, EtcdClientCert} {
		c.issue(c.w1, name, c.began.Add(-kubeYear), claim)
	}
	c.w1.Variables.IP, c.w1.Observed.Addresses.V4 = "", "192.0.2.1"

	require.Equal(t, []string{"w1 kubelet.conf expired,wrong_identity", "w1 kubelet expired"}, c.changes())
	node := pki.Identity{CommonName: "system:node:w1", Organization: []string{"system:nodes"}, Usages: kubeClientOnly, Validity: kubeYear}
	require.Equal(t, node, c.change(c.w1, KubeletConf).Issue.Identity)
	node.Names, node.Usages = pki.Names{"w1"}, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	require.Equal(t, node, c.change(c.w1, KubeletCert).Issue.Identity)
	require.Equal(t, "foreign_certificate,foreign_certificate,foreign_certificate,names_dropped", c.warnings(c.w1))

	c.w1.Variables.EtcdDeployment, c.w1.Variables.NetworkPlugin = "kubeadm", "cilium"
	require.False(t, c.plan().Hosts["w1"].issues(*c.w1.Observed, EtcdClientCert), "nothing would read it")
	c.w1.Variables.CiliumIdentities = "kvstore"
	require.Equal(t, "kube-apiserver-etcd-client", c.change(c.w1, EtcdClientCert).Issue.Identity.CommonName)
}

func TestAWorkersPairForKubeadmsEtcdThatNothingUsesIsNamedWhileItWorks(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.w1.Variables.EtcdDeployment, c.w1.Variables.NetworkPlugin = "kubeadm", "flannel"
	c.w1.Observed.Authorities[EtcdCA] = state.Pair{Cert: c.cp2.Observed.Authorities[EtcdCA].Cert}
	c.issue(c.w1, EtcdClientCert, c.began, nil)
	require.Equal(t, "unused_key", c.warnings(c.w1))

	c.issue(c.w1, EtcdClientCert, c.began.Add(-2*kubeYear), nil)
	require.Empty(t, c.warnings(c.w1))
	require.Empty(t, c.changes())
}

func TestKubeAnotherHostsCertificateIsFlaggedAndNotRenewed(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.issue(c.cp2, EtcdPeerCert, c.began.Add(-kubeYear), func(id *pki.Identity, _ *pki.CA) { id.CommonName = "cp1" })
	c.issue(c.w1, KubeletConf, c.began.Add(-kubeYear), nil)
	c.w1.Observed.Kubelet.NodeName = "w1.cloud.internal"

	require.Empty(t, c.changes())
	require.Equal(t, string(finding.ForeignCertificate), c.warnings(c.cp2))
	require.Contains(t, c.plan().Hosts["w1"].Warnings[0].Message, "kube_override_hostname")
}

func TestKubeletServingCertificateOfAnotherCAIsOnlyReported(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.issue(c.w1, KubeletCert, c.began.Add(-kubeYear), func(_ *pki.Identity, ca *pki.CA) { *ca = c.newCA("corporate", kubeYear) })
	require.Empty(t, c.changes())
	require.Equal(t, "expired", c.warnings(c.w1))
}

func TestKubeOnlyWhatUsesAnOldCredentialRestarts(t *testing.T) {
	later := func(c *kubeCluster) time.Time { return c.began.Add(time.Hour) }
	for name, test := range map[string]struct {
		arrange func(c *kubeCluster)
		want    []string
	}{
		"a kubeconfig is newer than its process": {func(c *kubeCluster) {
			c.cp2.Observed.Credentials["scheduler.conf"].Config.Modified = later(c)
		}, []string{"cp2 kube-scheduler"}},
		"kube-vip holds the administrator's old login": {func(c *kubeCluster) {
			c.cp1.Observed.Components[KubeVIP] = c.cp1.Observed.Components[Scheduler]
			c.cp1.Observed.Credentials[SuperAdminConf].Config.Modified = later(c)
		}, []string{"cp1 kube-vip"}},
		"a port serves another serial": {func(c *kubeCluster) {
			c.cp1.Observed.Components[KubeadmEtcd] = state.KubeProcess{
				PID: 1, Started: later(c), Serving: []state.KubeServing{{Served: "01", OnDisk: "02"}},
			}
		}, []string{"cp1 etcd"}},
		"the API server has reloaded its serving certificate": {func(c *kubeCluster) {
			c.edit(c.cp1, APIServerCert, func(pair *state.Credential) { pair.Cert.Modified = later(c) })
		}, nil},
		"the kubelet wrote its own files after it started": {func(c *kubeCluster) {
			c.w1.Observed.Credentials[KubeletConf].Config.Modified = later(c)
			c.w1.Observed.Kubelet.Current.Cert.Modified = later(c)
		}, nil},
		"the kubelet's certificate is ours": {func(c *kubeCluster) {
			c.w1.Observed.Kubelet.Current.Cert.Link, c.w1.Observed.Kubelet.Current.Cert.Modified = KubeletIssuedFile, later(c)
		}, []string{"w1 kubelet"}},
		"a file's date is in the future": {func(c *kubeCluster) {
			c.cp2.Observed.Credentials["scheduler.conf"].Config.Modified = c.now.Add(kubeDay)
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			c := newKubeCluster(t, kubeDay)
			test.arrange(c)
			require.Equal(t, test.want, c.restarts())
			require.Empty(t, c.changes())
		})
	}
}

func TestKubeAComponentIsRevivedOnlyAfterItsCredentialWasBroken(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.cp1.Observed.Components[Scheduler] = state.KubeProcess{}
	c.issue(c.cp1, AdminConf, c.began.Add(-kubeYear), nil)
	require.Empty(t, c.plan().Hosts["cp1"].Restarts)
	require.Equal(t, string(finding.NotRunning), c.warnings(c.cp1))

	c.issue(c.cp1, "scheduler.conf", c.began.Add(-kubeYear), nil)
	want := []Restart{{Component: Kubelet, Recover: true}, {Component: Scheduler, Files: []string{"scheduler.conf"}, Recover: true}}
	require.Equal(t, want, c.plan().Hosts["cp1"].Restarts)
}

func TestKubeAStoppedComponentIsLookedAtAgainAfterItsRenewal(t *testing.T) {
	for _, name := range []string{Kubelet, ControllerManager, Scheduler} {
		c := newKubeCluster(t, 250*kubeDay)
		want := c.plan().Hosts["cp1"].Restarts
		at := slices.IndexFunc(want, func(r Restart) bool { return r.Component == name })
		require.NotEmpty(t, want[at].Files, name)

		c.cp1.Observed.Components[name], want[at].Reasons = state.KubeProcess{}, nil

		require.Equal(t, want, c.plan().Hosts["cp1"].Restarts, name)
	}
}

func TestKubeRootsKubeconfigIsRepairedOnlyWhereItIsThisClusters(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	client := func(day time.Time, edit func(*pki.Identity, *pki.CA)) pki.Certs {
		c.issue(c.cp1, AdminConf, day, edit)
		return c.cp1.Observed.Credentials[AdminConf].Cert.Certs
	}
	otherCA := c.newCA("ca", kubeYear)
	ofOtherCA := client(c.began, func(_ *pki.Identity, ca *pki.CA) { *ca = otherCA })
	elsewhere, oldCA := c.context(), c.context()
	elsewhere.Server, elsewhere.CA, oldCA.CA = "https://other.example", pki.Certs{otherCA.Cert}, pki.Certs{otherCA.Cert}
	contexts := []state.SharedContext{
		{KubeContext: elsewhere, Client: ofOtherCA},
		{KubeContext: c.context(), Client: client(c.began.Add(-kubeDay), nil)},
		{KubeContext: oldCA, Client: ofOtherCA},
		{KubeContext: c.context(), Client: client(c.began.Add(-kubeDay), func(id *pki.Identity, _ *pki.CA) { id.CommonName = "someone" })},
		{KubeContext: c.context(), Client: client(c.now, nil)},
		{KubeContext: c.context(), Client: client(c.began, nil)},
	}
	for i := range contexts {
		contexts[i].Context = fmt.Sprint(i)
	}
	c.cp1.Observed.Kubeconfigs = []state.SharedKubeconfig{{Contexts: contexts}}

	require.Equal(t, []ContextRepair{
		{Context: "1", CopyOf: AdminConf},
		{Context: "2", CopyOf: AdminConf, CA: c.context().CA},
	}, c.change(c.cp1, string(RepairContexts)).Contexts)
}

func TestKubeAKubeconfigGetsTheCAThatWasRenewed(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	renewed, err := c.cas[ClusterCA].Renew(20*kubeYear, c.now)
	require.NoError(t, err)
	c.w1.Observed.Authorities[ClusterCA].Cert.Certs[0] = renewed.Cert

	require.Equal(t, []string{"w1 kubelet.conf old_ca_embedded"}, c.changes())
	require.Equal(t, []string{"w1 kubelet"}, c.restarts())
}

func TestKubeCAs(t *testing.T) {
	dropKey := func(node *Node) {
		node.Observed.Authorities[ClusterCA] = state.Pair{Cert: node.Observed.Authorities[ClusterCA].Cert}
	}
	replace := func(node *Node, ca pki.CA) {
		node.Observed.Authorities[ClusterCA] = state.Pair{
			Cert: state.CertFile{Certs: pki.Certs{ca.Cert}}, Key: state.KeyFile{ID: pki.KeyIDOf(ca.Cert.PublicKey)},
		}
	}
	t.Run("any control plane with the key signs", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		dropKey(c.cp1)
		require.Equal(t, "cp2", c.plan().Authorities[ClusterCA].Holder)
	})
	t.Run("an external one is refused only when something is due", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		dropKey(c.cp1)
		dropKey(c.cp2)
		c.cp1.Variables.SupplementaryNames = []string{"new.example.test"}
		require.Empty(t, c.refusal())
		require.Equal(t, "missing_names", c.warnings(c.cp1))
		c.now = c.began.Add(300 * kubeDay)
		require.Equal(t, finding.ExternalCA, c.refusal())
	})
	t.Run("control planes that disagree are refused", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		replace(c.cp2, c.newCA("ca", kubeYear))
		require.Equal(t, finding.CADisagreed, c.refusal())
	})
	t.Run("the majority's is the cluster's", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		c.w1.Variables.Groups = c.cp2.Variables.Groups
		replace(c.cp1, c.newCA("ca", kubeYear))
		require.Equal(t, "cp2", c.plan().Authorities[ClusterCA].Holder)
	})
	t.Run("a worker of another cluster is left alone", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		replace(c.w1, c.newCA("ca", kubeYear))
		c.w1.Variables.Force = true
		require.Empty(t, c.refusal())
		require.Empty(t, c.changes())
	})
	t.Run("leaves that end with theirs are not renewed again", func(t *testing.T) {
		c := newKubeCluster(t, 10*kubeYear-30*kubeDay)
		for _, node := range []*Node{c.cp1, c.cp2, c.w1} {
			for name := range node.Observed.Credentials {
				c.issue(node, name, c.now.Add(-200*kubeDay), nil)
			}
			delete(node.Observed.Credentials, KubeletCert)
		}
		require.Empty(t, c.changes())
		require.Equal(t, finding.CAExpiring, c.plan().Findings[0].Code)
	})
	t.Run("an expired one is refused", func(t *testing.T) {
		require.Equal(t, finding.CAExpired, newKubeCluster(t, 11*kubeYear).refusal())
	})
	t.Run("no worker's counts when no control plane answers", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		c.cp1.Observed, c.cp2.Observed = nil, nil
		require.Equal(t, finding.NoControlPlane, c.refusal())
	})
}
