package plan

import (
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func TestARotationThatWouldHaveToChangeSomeoneElsesFileIsRefusedBeforeTheFirstWrite(t *testing.T) {
	under := func(w *world) pki.Certs {
		return pki.Certs{pki.ImagineCrossSigned(w.ca().Leaf(), pki.ImagineCA("sub", "sub", kubeYear, w.now), w.now)}
	}
	for _, test := range []struct {
		component, option string
		content           func(*world) Material
	}{
		{APIServer, "service-account-signing-key-file", func(*world) Material { return Material{Key: "the cloud's"} }},
		{ControllerManager, "service-account-private-key-file", func(*world) Material { return Material{Key: "the cloud's"} }},
		{APIServer, "service-account-key-file", func(*world) Material { return Material{Key: "first sa"} }},
		{ControllerManager, signingFlag, func(w *world) Material { return Material{Certs: under(w)} }},
	} {
		for _, goal := range []Goal{rotate, {Name: "rotate", DryRun: true}} {
			w := newWorld(t, 0)
			for _, node := range w.controlPlanes() {
				node.Observed.Materials[AccountPublicFile] = Material{Public: []pki.KeyID{"first sa", "the cloud's"}}
			}
			w.point(w.nodes[1], test.component, test.option, test.content(w))

			refusal := w.refusal(goal)

			assert.Equal(t, finding.TheirFile, refusal.Code)
			assert.Contains(t, refusal.Message, "--"+test.option+" of "+test.component+" on cp2 names /own/")
			assert.Len(t, w.history, 1)
			w.mustRun(Goal{Name: "rotate", Targets: []string{"front-proxy-ca"}})
		}
	}
}

func TestARotationCarriesCopiesAlongProvesWithTheRealIssuerAndNamesWhoStillGetsIn(t *testing.T) {
	w := newWorld(t, 0)
	staff := pki.ImagineCA(staffCA, staffCA, 20*kubeYear, w.now)
	for _, node := range w.controlPlanes() {
		w.point(node, APIServer, "client-ca-file", Material{Certs: append(pki.Certs{staff}, w.ca()...)})
		w.point(node, APIServer, "service-account-key-file", Material{Public: []pki.KeyID{"the cloud's", "first sa"}})
		w.point(node, ControllerManager, signingFlag, Material{Certs: w.ca()})
	}

	warnings := strings.Join(w.mustRun(rotateNow).Warnings, "\n")

	assert.Equal(t, append(pki.Certs{staff}, w.ca()...), w.trusts(w.nodes[1], ClusterCA))
	assert.Equal(t, w.ca(), w.reads(w.nodes[1], ControllerManager, signingFlag).Certs)
	assert.True(t, w.takesToken(w.nodes[1], "the cloud's"))
	assert.False(t, w.takesToken(w.nodes[1], "first sa"))
	assert.Equal(t, 2, strings.Count(strings.Join(w.history, "\n"), "\nthe controller manager signs"), "before and after retire")
	assert.Contains(t, warnings, `/own/kube-apiserver/client-ca-file: it also holds the CA "CN=staff"`)
	assert.Contains(t, warnings, "tokens from its other keys still get in")
}

func TestAnAPIServerThatSignsWithAnotherKeyThanItsFileStopsTheRotation(t *testing.T) {
	w := newWorld(t, 0)
	stale := w.loaded["cp2/"+APIServer]
	stale.Materials = with(map[string]Material{}, AccountKeyFile, Material{Key: "from before"})
	w.loaded["cp2/"+APIServer] = stale

	assert.Contains(t, w.refusal(rotate).Message, "the API server on cp2 does not sign its tokens with")
	assert.Len(t, w.history, 1)
}

func TestAnOrdinaryRunAndFinishRestoreTheCrossSignedCAThatKubeadmDropped(t *testing.T) {
	w := newWorld(t, 0)
	w.mustRun(rotateNow)
	w.kubeadmRemakesAPIServerCert()
	assert.Len(t, w.nodes[0].Observed.Credentials[APIServerCert].Cert.Certs, 2)

	served := w.nodes[1].Observed.Credentials[APIServerCert]
	served.Cert.Certs = served.Cert.Certs[:1]
	w.nodes[1].Observed.Credentials[APIServerCert] = served
	round, err := Next(w.survey())
	require.NoError(t, err)
	assert.Equal(t, string(finding.CrossMissing), kubeCodes(round.Hosts["cp2"].Findings()))
	w.mustRun(until("finish"))
	w.checkConnections()
}

func TestRenewingACARestartsAnAPIServerThatVerifiesKubeletsWithIt(t *testing.T) {
	w := newWorld(t, 0)
	first := w.nodes[0].Observed
	first.Named = append(first.Named, Named{Component: APIServer, Option: "kubelet-certificate-authority", Path: "ca.crt", Holds: "ca.crt"})
	for i, node := range w.nodes {
		w.nodes[i].Variables.Force = true
		node.Observed.Named = rules.Filter(node.Observed.Named, func(n Named) bool { return n.Option != "etcd-cafile" })
	}

	w.mustRun(renew)

	assert.Contains(t, w.history, "restart kube-apiserver on cp1")
	assert.NotContains(t, w.history, "restart kube-apiserver on cp2")
}

func TestARotationKeepsTheAddressesThatTheClusterApprovedForAKubelet(t *testing.T) {
	w := newWorld(t, 0)
	worker := w.nodes[2].Observed
	identity := pki.Identity{CommonName: "system:node:w1", Names: pki.Names{"w1", "203.0.113.9"}, Usages: rules.Server, Validity: kubeYear}
	delete(worker.Credentials, KubeletCert)
	worker.Kubelet.RotatingServing = &state.CertFile{Certs: pki.Certs{pki.ImagineLeaf(w.ca().Leaf(), identity, pki.ImagineKey("w1"), w.now)}}

	w.mustRun(rotateNow)

	served := w.nodes[2].Observed.Kubelet.RotatingServing.Certs.Leaf()
	assert.True(t, pki.SignedBy(served, w.ca().Leaf()))
	assert.Contains(t, pki.NamesOf(served), "203.0.113.9", "or the kubelet asks the old CA again")
}

func TestTheCertificateInMemoryIsCountedAndRestartsItsServerInItsLastThird(t *testing.T) {
	for left, restarts := range map[time.Duration][]string{200 * kubeDay: nil, 100 * kubeDay: {"cp1 " + APIServer}} {
		c := newKubeCluster(t, kubeDay)
		c.cp1.Variables.RenewBefore = inventory.Duration(300 * kubeDay)
		server, memory := c.cp1.Observed.Components[APIServer], pki.ImagineCA("loopback", "", kubeYear, c.now.Add(left-kubeYear))
		server.Memory = pki.Certs{memory}
		c.cp1.Observed.Components[APIServer] = server

		round, err := Next(Cluster{Nodes: c.nodes(), Controller: c.now})

		require.NoError(t, err)
		assert.Equal(t, restarts, c.restarts())
		var end time.Time
		round.EachCertificate(func(_, path string, _ *x509.Certificate, ends time.Time) {
			end = map[bool]time.Time{true: ends, false: end}[path == MemoryPath]
		})
		assert.Equal(t, restarts == nil, end.Equal(memory.NotAfter))
	}
}

func TestAProgramThatShouldWorkAndDoesNotIsNeverGreen(t *testing.T) {
	w := newWorld(t, 0)
	w.nodes[1].Observed.Components[Scheduler] = state.KubeProcess{Fault: "it is not running"}

	round, err := Next(w.survey())
	require.NoError(t, err)
	assert.True(t, round.Pending && round.Checks["cp2"].Programs, "its host looks again, and fails")
	round, _ = NextFor(w.survey(), Goal{Name: "converge", DryRun: true})
	assert.Equal(t, finding.OutOfService, round.Undone.Code)
	for _, goal := range []Goal{rotate, renew, until("finish")} {
		assert.Equal(t, finding.OutOfService, w.refusal(goal).Code)
	}

	cluster := w.survey()
	for i := range cluster.Nodes[:2] {
		cluster.Nodes[i].OutsideLimit, cluster.Nodes[i].Observed.Components[APIServer] = true, state.KubeProcess{Fault: "it is not running"}
	}
	round, _ = Next(cluster)
	assert.Equal(t, finding.OutOfService, round.Undone.Code, "no API server serves, although none is within the limit")
}

func TestNoProgramIsRestartedIntoFilesWithWhichItWouldNotWork(t *testing.T) {
	for component, spoil := range map[string]func(*world, *Host){
		ControllerManager: func(w *world, host *Host) {
			*host = host.with(Placement{File: "ca.crt", Want: Material{Certs: append(w.ca(), pki.ImagineCA(staffCA, "", kubeYear, w.now))}},
				"", w.now)
		},
		Scheduler: func(_ *world, host *Host) {
			host.Named = append(host.Named, Named{Component: Scheduler, Option: "config", Path: "/config.yaml", Problem: "it is empty"})
		},
	} {
		w := newWorld(t, 0)
		w.nodes[0].Variables.Force = true
		spoil(w, w.nodes[0].Observed)

		round, err := Next(w.survey())

		require.NoError(t, err)
		assert.Equal(t, finding.WouldNotStart, round.Undone.Code)
		assert.NotContains(t, round.Turns, Turn{"cp1", component})
		assert.Contains(t, round.Turns, Turn{"cp1", Kubelet})
	}
}

func TestAControlPlaneThatHasLostAManifestIsNotGreen(t *testing.T) {
	c := newKubeCluster(t, kubeDay)
	delete(c.cp2.Observed.Components, APIServer)

	assert.Equal(t, finding.OutOfService, c.refusal())
}

func TestAWorkerGetsNothingSignedByClaimingFlagsOrSecrets(t *testing.T) {
	w := newWorld(t, 0)
	worker, served := w.nodes[2].Observed, w.nodes[0].Observed.Credentials[APIServerCert]
	worker.Credentials["/a"], worker.Credentials["/b"] = served, served
	worker.Named = append(worker.Named,
		Named{Component: Kubelet, Option: APIServerCert, Holds: "/a", Issuer: ClusterCA},
		Named{Component: APIServer, Option: "tls-cert-file", Holds: "/b", Issuer: ClusterCA})
	worker.Use.Objects = &Objects{Typha: map[string]pki.Certs{"kube-system/typha-server": served.Cert.Certs}}

	w.mustRun(until("reissue"))

	assert.Equal(t, served, worker.Credentials["/a"])
	assert.Equal(t, served, worker.Credentials["/b"])
	assert.NotContains(t, w.history, "kube-system/typha-server on w1")
}

func TestARotationDoesNotReplaceAKeyThatSomeoneElsesCertificateUses(t *testing.T) {
	w := newWorld(t, 0)
	host := w.nodes[0].Observed
	host.Credentials["/public.crt"] = host.Credentials[APIServerCert]
	host.Named = append(host.Named, Named{Component: APIServer, Option: SNIFlag, Path: "/public.crt", Holds: "/public.crt",
		KeyHolds: APIServerCert})

	assert.Contains(t, w.refusal(rotate).Message, "--tls-sni-cert-key of kube-apiserver uses that file with someone else's /public.crt")
	assert.Len(t, w.history, 1)
}

func TestARotationStopsForAnOldLoginInAWebhooksKubeconfig(t *testing.T) {
	w := newWorld(t, 0)
	host := w.nodes[0].Observed
	host.Named = append(host.Named, Named{Component: APIServer, Option: "audit-webhook-config-file", Path: "/hook.conf",
		Logins: host.Credentials[KubeletClientCert].Cert.Certs})

	refusal := w.refusal(rotate)

	assert.Equal(t, finding.DependentsRemain, refusal.Code)
	assert.Contains(t, refusal.Message, "sudoedit /hook.conf  # that webhook's kubeconfig on cp1 embeds a login from the old CA")
}

func TestAProgramIsNotRestartedIntoAnothersLogin(t *testing.T) {
	host := newWorld(t, 0).nodes[0].Observed
	host.Credentials["scheduler.conf"] = host.Credentials["controller-manager.conf"]
	assert.Equal(t, "wrong_identity", kubeCodes(host.Unfit(Scheduler, host.Now)))

	host.Credentials["scheduler.conf"] = host.Credentials[AdminConf]
	assert.Empty(t, host.Unfit(Scheduler, host.Now))
}

func TestASecretIsJudgedByEveryCertificateInIt(t *testing.T) {
	c := newKubeCluster(t, 200*kubeDay)
	host, old := c.cp1.Observed, c.newCA("ca", kubeYear)
	host.Materials = map[string]Material{LedgerFile: {Ledger: state.Ledger{}.Retiring(old.Cert, c.now)}}
	leaf := func(edit func(*pki.Identity, *pki.CA)) *x509.Certificate {
		c.issue(c.cp2, AdminConf, c.began, edit)
		return c.cp2.Observed.Credentials[AdminConf].Leaf()
	}
	for fault, second := range map[string]*x509.Certificate{
		"ends on":                leaf(func(id *pki.Identity, _ *pki.CA) { id.Validity = 201 * kubeDay }),
		"a rotation has retired": leaf(func(_ *pki.Identity, ca *pki.CA) { *ca = old }),
	} {
		holder, _ := host.Holding(Holder{}, pki.Certs{leaf(nil), second})
		host.Use.Objects = &Objects{Holders: []Holder{holder}}

		_, faults := host.StaleHolders(c.now)

		require.Len(t, faults, 1)
		assert.Contains(t, faults[0], fault)
	}
}
