package plan

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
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

// subCA certifies the key of ca under parent, until so long after the cluster began.
func (c *kubeCluster) subCA(ca, parent pki.CA, life time.Duration, permitted ...string) pki.CA {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: ca.Cert.Subject.CommonName}, NotBefore: c.began.Add(-kubeYear), NotAfter: c.began.Add(life),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign, PermittedDNSDomains: permitted,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent.Cert, ca.Key.Public(), parent.Key)
	require.NoError(c.t, err)
	cert, err := x509.ParseCertificate(der)
	require.NoError(c.t, err)
	return pki.CA{Cert: cert, Key: ca.Key}
}

// copyOfCA is the cluster's CA with other dates.
func (c *kubeCluster) copyOfCA(from time.Time, life time.Duration) *x509.Certificate {
	ca, err := c.cas[ClusterCA].Renew(life, from)
	require.NoError(c.t, err)
	return ca.Cert
}

func setCAFile(node *Node, name CA, certs ...*x509.Certificate) {
	pair := node.Observed.Authorities[name]
	pair.Cert.Certs = certs
	node.Observed.Authorities[name] = pair
}

func (c *kubeCluster) appendChain(chain ...*x509.Certificate) {
	c.edit(c.cp1, APIServerCert, func(pair *state.Credential) { pair.Cert.Certs = append(pair.Cert.Certs[:1:1], chain...) })
}

func TestKubeEveryCopyOfACAIsJudgedByItsOwnDates(t *testing.T) {
	t.Run("a worker's file, and its kubeconfig", func(t *testing.T) {
		for life, want := range map[time.Duration]string{5 * kubeYear: "ca_outdated,ca_outdated", 40 * kubeDay: "ca_expiring,ca_expiring"} {
			c := newKubeCluster(t, 30*kubeDay)
			old := c.copyOfCA(c.began, life)
			setCAFile(c.w1, ClusterCA, old)
			c.w1.Observed.Credentials[KubeletConf].Config.CA = pki.Certs{old}
			require.Equal(t, want, c.warnings(c.w1))
			require.Empty(t, c.refusal())
		}
	})
	t.Run("one that has expired fails the run, and is not put into a kubeconfig", func(t *testing.T) {
		c := newKubeCluster(t, 30*kubeDay)
		setCAFile(c.w1, ClusterCA, c.copyOfCA(c.began, kubeDay))
		require.Equal(t, finding.CAOutdated, c.refusal())
		require.Empty(t, c.changes())
	})
	t.Run("a kubeconfig's that is not yet valid is replaced", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		c.w1.Observed.Credentials[KubeletConf].Config.CA = pki.Certs{c.copyOfCA(c.now.Add(kubeDay), 20*kubeYear)}
		require.Equal(t, []string{"w1 kubelet.conf old_ca_embedded"}, c.changes())
	})
	t.Run("the control plane with the longest signs", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		setCAFile(c.cp2, ClusterCA, c.cas[ClusterCA].Cert, c.copyOfCA(c.began, 20*kubeYear))
		authority := c.plan().Authorities[ClusterCA]
		require.Equal(t, "cp2", authority.Holder)
		require.Equal(t, c.began.Add(20*kubeYear), authority.Cert.NotAfter)
		require.Contains(t, c.warnings(c.cp1), "ca_outdated")
	})
}

func TestKubeChains(t *testing.T) {
	// The cluster's CA is an intermediate, and ca.crt has its root too.
	twoTiers := func(t *testing.T, rootLife time.Duration) (c *kubeCluster, sub, root pki.CA) {
		c = newKubeCluster(t, 30*kubeDay)
		root = c.newCA("root", rootLife)
		sub = c.subCA(c.cas[ClusterCA], root, 10*kubeYear)
		for _, node := range c.nodes() {
			setCAFile(&node, ClusterCA, sub.Cert, root.Cert)
		}
		return c, sub, root
	}
	t.Run("a renewal keeps it, and adds none", func(t *testing.T) {
		c, sub, _ := twoTiers(t, 20*kubeYear)
		c.appendChain(sub.Cert)
		require.Empty(t, c.changes())
		c.cp1.Variables.Force = true
		require.Equal(t, pki.Certs{sub.Cert}, c.change(c.cp1, APIServerCert).Issue.Chain)
		require.Empty(t, c.change(c.cp1, AdminConf).Issue.Chain)
	})
	t.Run("a cross-signed CA is not mistaken for the root", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		cross := c.subCA(c.cas[ClusterCA], c.newCA("ca", 5*kubeYear), 5*kubeYear)
		c.appendChain(cross.Cert)
		c.cp1.Variables.Force = true
		require.Equal(t, pki.Certs{cross.Cert}, c.change(c.cp1, APIServerCert).Issue.Chain)
	})
	t.Run("a lost certificate gets the intermediate", func(t *testing.T) {
		c, sub, _ := twoTiers(t, 20*kubeYear)
		c.cp1.Observed.Credentials[APIServerCert] = state.Credential{}
		require.Equal(t, pki.Certs{sub.Cert}, c.change(c.cp1, APIServerCert).Issue.Chain)
	})
	t.Run("an old copy of the intermediate gives way to the current one", func(t *testing.T) {
		for life, code := range map[time.Duration]string{kubeDay: "expired", 40 * kubeDay: "renewal_due"} {
			c, sub, root := twoTiers(t, 20*kubeYear)
			c.appendChain(c.subCA(sub, root, life).Cert)
			require.Equal(t, []string{"cp1 apiserver " + code}, c.changes())
			require.Equal(t, pki.Certs{sub.Cert}, c.change(c.cp1, APIServerCert).Issue.Chain)
		}
	})
	t.Run("the root's dates count", func(t *testing.T) {
		c, _, _ := twoTiers(t, kubeDay)
		require.Equal(t, "ca_expired", kubeCodes(c.plan().Findings))
	})
	t.Run("name constraints count", func(t *testing.T) {
		c := newKubeCluster(t, kubeDay)
		narrow := c.subCA(c.newCA("narrow", kubeYear), c.cas[ClusterCA], 5*kubeYear, "example.test")
		c.issue(c.cp1, APIServerCert, c.began, func(_ *pki.Identity, ca *pki.CA) { *ca = narrow })
		c.appendChain(narrow.Cert)
		require.Equal(t, []string{"cp1 apiserver bad_chain"}, c.changes())
		require.Empty(t, c.change(c.cp1, APIServerCert).Issue.Chain)
	})
}

func TestKubeARebuiltCertificateHasKubespraysAndKubeadmsNames(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.cp1.Observed.Kubeadm.Names = map[string]pki.Names{APIServerCert: {"api.example.test"}, EtcdPeerCert: {"peer.example.test"}}
	c.cp2.Observed.Hostname, c.cp2.Observed.Addresses.V6 = "second.example.test", "2001:db8::2"
	require.Empty(t, c.changes(), "a certificate that exists need not have them")

	for _, name := range []string{APIServerCert, EtcdPeerCert} {
		c.cp1.Observed.Credentials[name] = state.Credential{}
	}
	require.Subset(t, c.change(c.cp1, APIServerCert).Issue.Identity.Names,
		pki.Names{"api.example.test", "::1", "cp1", "cp2", "second", "second.example.test", "2001:db8::2"})
	require.Subset(t, c.change(c.cp1, EtcdPeerCert).Issue.Identity.Names, pki.Names{"peer.example.test", "::1", "cp1"})
}

func TestKubeARebuiltKubeletClientIsAnAdministratorOnlyWhereKubeadmMakesItOne(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.cp1.Observed.Credentials[KubeletClientCert] = state.Credential{}
	for version, admin := range map[string]bool{
		"": true, "1.33.20": true, "v1.34.10": true, "1.35.7": true, "1.36.3": true,
		"v1.34.11": false, "1.35.8": false, "1.36.4@sha256:00": false, "1.37.0-rc.1": false,
	} {
		c.cp1.Observed.Kubeadm.Version = version
		require.Equal(t, admin, c.change(c.cp1, KubeletClientCert).Issue.Identity.Organization != nil, version)
	}
}

func TestKubeletsServingNamesAreKept(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	names := pki.Names{"w1", "w1.example.test", "198.51.100.3", "198.51.100.4", "api.example.test"}
	c.w1.Variables.IP, c.w1.Observed.Kubelet.LocalAddresses = "", names[2:3]

	c.issue(c.w1, KubeletCert, c.began.Add(-kubeYear), func(id *pki.Identity, _ *pki.CA) { id.Names = names })
	require.ElementsMatch(t, names, c.change(c.w1, KubeletCert).Issue.Identity.Names, "self-signed names grant nothing")

	c.issue(c.w1, KubeletCert, c.began.Add(-kubeYear), func(id *pki.Identity, ca *pki.CA) { id.Names, *ca = names, c.cas[ClusterCA] })
	require.Equal(t, names[:3], c.change(c.w1, KubeletCert).Issue.Identity.Names)
	require.Equal(t, "names_dropped", c.warnings(c.w1))
	require.Contains(t, c.plan().Hosts["w1"].Warnings[0].Message, "api.example.test, 198.51.100.4")
}

func TestKubeALoginWithTheWrongSubjectIsReported(t *testing.T) {
	for _, test := range []struct{ name, user, group, want string }{
		{AdminConf, "system:node:cp1", "system:nodes", "wrong_identity"},
		{AdminConf, "kubernetes-admin", "nobody", "wrong_identity"},
		{AdminConf, "alice", "system:masters", ""},
		{SuperAdminConf, "kubernetes-admin", "kubeadm:cluster-admins", "wrong_identity"},
		{"scheduler.conf", "system:kube-controller-manager", "", "wrong_identity"},
		{"controller-manager.conf", "kubernetes-admin", "kubeadm:cluster-admins", "wrong_identity"},
		{"front-proxy-client", "proxy", "", "wrong_identity"},
		{KubeletClientCert, "kube-apiserver-kubelet-client", "", ""},
		{KubeletClientCert, "kube-apiserver", "", "wrong_identity"},
	} {
		c := newKubeCluster(t, kubeDay)
		c.issue(c.cp1, test.name, c.began, func(id *pki.Identity, _ *pki.CA) { id.CommonName, id.Organization = test.user, []string{test.group} })
		require.Equal(t, test.want, c.warnings(c.cp1), "%+v", test)
		require.Empty(t, c.changes())
	}
}

func TestKubeALostKubeletConfIsRebuiltWithKubespraysServer(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.w1.Observed.Credentials[KubeletConf] = state.Credential{Config: &state.Kubeconfig{}}
	server := func() string { return c.change(c.w1, KubeletConf).Server }

	require.Equal(t, []string{"w1 kubelet.conf missing"}, c.changes())
	require.Nil(t, c.change(c.w1, KubeletConf).Issue, "the kubelet's own certificate is still good")
	require.Equal(t, "https://192.0.2.1:6443", server())
	c.w1.Observed.LocalProxy, c.w1.Variables.ProxyPort = true, 8443
	require.Equal(t, "https://localhost:8443", server())
	c.w1.Variables.LoadBalancer = map[string]any{"address": "2001:db8::9", "port": 443}
	require.Equal(t, "https://[2001:db8::9]:443", server())
}

func TestKubeWhatCannotBeDoneDoesNotBlockTheRest(t *testing.T) {
	for want, breakIt := range map[finding.Code]func(c *kubeCluster){
		finding.ExternalCA: func(c *kubeCluster) {
			for _, node := range c.nodes() {
				node.Observed.Authorities[FrontProxyCA] = state.Pair{Cert: node.Observed.Authorities[FrontProxyCA].Cert}
			}
		},
		finding.CAExpired: func(c *kubeCluster) {
			old, err := c.cas[FrontProxyCA].Renew(kubeDay, c.began)
			require.NoError(t, err)
			for _, node := range c.nodes() {
				setCAFile(&node, FrontProxyCA, old.Cert)
			}
		},
		finding.CADisagreed:  func(c *kubeCluster) { setCAFile(c.cp2, FrontProxyCA, c.newCA("other", kubeYear).Cert) },
		finding.BadInventory: func(c *kubeCluster) { c.cp1.Variables.IP = "192.0.2.256" },
	} {
		c := newKubeCluster(t, 300*kubeDay)
		breakIt(c)
		require.NoError(t, c.plan().Refusal(c.nodes()[:2]), want)
		require.Equal(t, want, c.refusal())
		require.Contains(t, c.changes(), "cp2 apiserver renewal_due", want)
		require.NotContains(t, c.changes(), "cp1 front-proxy-client renewal_due", want)
	}
}

func TestKubeAKubeletWhoseLoginCannotBeRenewedIsNotRestarted(t *testing.T) {
	c := newKubeCluster(t, 400*kubeDay)
	for _, node := range c.nodes() {
		node.Observed.Authorities[ClusterCA] = state.Pair{Cert: node.Observed.Authorities[ClusterCA].Cert}
	}
	require.Contains(t, c.changes(), "w1 kubelet expired")
	require.Empty(t, c.plan().Hosts["w1"].Restarts)
}

func TestKubeADeliveredCertificateIsJudgedInFull(t *testing.T) {
	c := newKubeCluster(t, 300*kubeDay)
	change := c.change(c.cp1, APIServerCert)
	deliver := func(day time.Time, edit func(*pki.Identity, *pki.CA)) error {
		identity, ca := change.Issue.Identity, c.cas[ClusterCA]
		edit(&identity, &ca)
		cert, err := ca.Issue(identity, ca.Key.Public(), day)
		require.NoError(t, err)
		return change.Issue.Judge(pki.Certs{cert}, c.cp1.Observed.Roots(*change.Issue, nil), c.now)
	}
	asIs := func(*pki.Identity, *pki.CA) {}
	require.NoError(t, deliver(c.now, asIs))
	require.ErrorContains(t, deliver(c.now.Add(kubeDay), asIs), "not yet valid")
	for want, edit := range map[string]func(*pki.Identity, *pki.CA){
		"it is for":         func(id *pki.Identity, _ *pki.CA) { id.Organization = []string{"system:masters"} },
		"it has the names":  func(id *pki.Identity, _ *pki.CA) { id.Names = id.Names[1:] },
		"it has the usages": func(id *pki.Identity, _ *pki.CA) { id.Usages = kubeClientOnly },
		"it ends on":        func(id *pki.Identity, _ *pki.CA) { id.Validity = kubeDay },
		"unknown authority": func(_ *pki.Identity, ca *pki.CA) { *ca = c.newCA("ca", 10*kubeYear) },
	} {
		require.ErrorContains(t, deliver(c.now, edit), want)
	}
	change.Issue.Chain = pki.Certs{c.cas[ClusterCA].Cert}
	require.ErrorContains(t, deliver(c.now, asIs), "chain")
}

func TestKubeAChangeThatTheFilesDoNotShowIsAFailure(t *testing.T) {
	c := newKubeCluster(t, 300*kubeDay)
	change, before := c.change(c.cp1, AdminConf), c.cp1.Observed.Credentials[AdminConf]
	c.issue(c.cp1, AdminConf, c.now, nil)
	delivered := c.cp1.Observed.Credentials[AdminConf].Cert.Certs
	require.True(t, c.cp1.Observed.Shows(change, delivered))

	c.edit(c.cp1, AdminConf, func(login *state.Credential) { login.Key = before.Key })
	require.False(t, c.cp1.Observed.Shows(change, delivered))
	c.cp1.Observed.Credentials[AdminConf] = before
	require.False(t, c.cp1.Observed.Shows(change, delivered))
}

func TestKubeNoOneClockDatesCertificates(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	c.cp1.Skew, c.w1.Skew = kubeYear, kubeYear
	require.Zero(t, Skew(c.nodes()))
	c.cp2.Skew = kubeYear
	require.Equal(t, kubeYear, Skew(c.nodes()), "the controller is the one that is wrong")
}

func TestKubeletsRestartInWavesThatStartSmall(t *testing.T) {
	c := newKubeCluster(t, 300*kubeDay)
	plan, nodes := c.plan(), c.nodes()
	for i := 2; i <= 5000; i++ {
		worker := *c.w1
		worker.Variables.Name = inventory.HostName(fmt.Sprint("w", i))
		plan.Hosts[worker.Name()], nodes = plan.Hosts["w1"], append(nodes, worker)
	}
	waves, count := plan.KubeletWaves(nodes, nil)
	require.Equal(t, 22, count)
	for host, wave := range map[string]int{"cp1": 0, "w1": 1, "w2": 2, "w4": 4, "w5": 5, "w6": 5, "w7": 6, "w5000": 22} {
		require.Equal(t, wave, waves[host], host)
	}

	waves, _ = plan.KubeletWaves(nodes, [][]string{{"w5", "w6"}, {"w4000", "w4001", "w4002"}})
	require.Equal(t, []int{5, 6, 5}, []int{waves["w5"], waves["w6"], waves["w7"]}, "a service keeps an endpoint")
	require.Equal(t, []int{22, 23, 24}, []int{waves["w4000"], waves["w4001"], waves["w4002"]})
}

func TestKubeletsGoFirstAndThenAControlPlaneWhoseAPIServerIsDown(t *testing.T) {
	c := newKubeCluster(t, 300*kubeDay)
	hosts := func() (names []string) {
		turns := c.plan().Turns(c.nodes())
		require.Equal(t, []Turn{{"cp1", Kubelet}, {"cp2", Kubelet}}, turns[:2])
		for _, turn := range turns[2:] {
			names = append(names, turn.Host)
		}
		return slices.Compact(names)
	}
	require.Equal(t, []string{"cp1", "cp2"}, hosts())
	c.cp2.Observed.Components[APIServer] = state.KubeProcess{}
	require.Equal(t, []string{"cp2", "cp1"}, hosts())
}
