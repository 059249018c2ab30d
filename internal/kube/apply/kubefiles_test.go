package apply_test

import (
	"crypto/tls"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/files/certstore"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

func TestMissingCredentialsAreMadeWithTheNamesInUse(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()

	pair, err := tls.LoadX509KeyPair(h.Path("kubernetes/ssl/apiserver.crt"), h.Path("kubernetes/ssl/apiserver.key"))
	require.NoError(t, err)
	require.NoError(t, pair.Leaf.VerifyHostname("lb.example.test"))
	for _, secret := range []string{"kubernetes/ssl/apiserver.key", "kubernetes/scheduler.conf", "kubelet/pki/kubelet-client-current.pem"} {
		info, err := os.Stat(h.Path(secret))
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode().Perm(), secret)
	}
	require.NoFileExists(t, h.Path("kubernetes/super-admin.conf"))
}

func TestARunThatEndsAfterAnyChangeIsFinishedByTheNext(t *testing.T) {
	for done := range len(kubetest.NewHost(t).Plan().Changes) {
		h := kubetest.NewHost(t)
		work := h.Plan()
		signed := h.Sign(work)
		for _, change := range work.Changes[:done] {
			require.NoError(t, kubetest.Apply(work, change, signed))
		}
		h.Converge()
	}
}

func TestACertificateWhoseKeyIsStillStagedGetsIt(t *testing.T) {
	for _, force := range []bool{false, true} {
		h := kubetest.NewHost(t)
		h.Converge()
		key := h.Path("kubernetes/ssl/apiserver.key")
		require.NoError(t, os.Rename(key, certstore.Staged(key)))
		h.Write("kubernetes/ssl/apiserver.key", "the old key")
		h.Force = force
		h.Converge()
	}
}

func TestAKeyThatAnAbortedRunStagedInVainIsDropped(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	h.Force = true
	h.Sign(h.Plan())
	h.Force = false
	require.Len(t, h.Plan().Changes, 1)
	h.Converge()
}

func TestACertificateIsNeverInstalledBesideAnotherKey(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	h.Force = true
	work := h.Plan()
	signed := h.Sign(work)
	before, err := os.ReadFile(h.Path("kubernetes/ssl/apiserver.crt"))
	require.NoError(t, err)
	require.NoError(t, os.Rename(h.Path("kubernetes/ssl/front-proxy-client.key"), h.Path("kubernetes/ssl/apiserver.key")))

	require.ErrorContains(t, kubetest.Apply(work, work.Changes[0], signed), "changed during this run")
	after, err := os.ReadFile(h.Path("kubernetes/ssl/apiserver.crt"))
	require.NoError(t, err)
	require.Equal(t, before, after)
}

func TestOneBadRequestDoesNotStopTheOthers(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	h.Force = true
	work := h.Plan()
	request, err := kubeapply.Request(work)
	require.NoError(t, err)
	proofs := request.Proofs
	proofs[kubeplan.APIServerCert], proofs[kubeplan.AdminConf] = signer.Proof{CSR: []byte("damaged")}, proofs["scheduler.conf"]

	signed, err := h.Batch(work).Sign(map[string]signer.Request{"cp1": request})
	require.NoError(t, err)
	require.Len(t, signed.Warnings, 2)
	require.Len(t, signed.Deliveries["cp1"].Certs, len(proofs)-2)
}

func TestRootsKubeconfigMayBeALink(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	admin, err := os.ReadFile(h.Path("kubernetes/admin.conf"))
	require.NoError(t, err)
	h.Write("dotfiles/config", string(admin))
	for _, target := range []string{"dotfiles/config", "kubernetes/admin.conf"} {
		require.NoError(t, os.Symlink(h.Path(target), h.Paths.RootKubeconfig))
		h.Force = true
		h.Converge()
		_, err := os.Readlink(h.Paths.RootKubeconfig)
		require.NoError(t, err)
		require.NoError(t, os.Remove(h.Paths.RootKubeconfig))
	}
}

func TestALostOrDamagedKubeletConfIsRebuilt(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	for _, lose := range []func(){
		func() { require.NoError(t, os.Remove(h.Path("kubernetes/kubelet.conf"))) },
		func() { h.Write("kubernetes/kubelet.conf", "{") },
		func() { h.Write("kubernetes/kubelet.conf", ""); require.NoError(t, os.RemoveAll(h.Path("kubelet"))) },
	} {
		lose()
		h.Converge()
		login := h.Node().Observed.Credentials["kubelet.conf"]
		require.Equal(t, "system:node:cp1", login.Leaf().Subject.CommonName)
		require.Equal(t, "https://127.0.0.1:6443", login.Config.Server)
		require.NotNil(t, login.Cert.Certs.Issuer(login.Config.CA))
	}
}

func TestACertificateForAnotherPurposeIsNotInstalledAlthoughItFitsTheKey(t *testing.T) {
	h := kubetest.NewHost(t)
	work := h.Plan()
	other := h.Plan()
	other.Changes[0].Issue.Identity.Names = pki.Names{"elsewhere"}

	require.ErrorContains(t, kubetest.Apply(work, work.Changes[0], h.Sign(other)), "refusing to install")
	require.NoFileExists(t, h.Path("kubernetes/ssl/apiserver.crt"))
}

// docs/development/architecture.md points here.
func TestANewKindOfCredentialIsOneRow(t *testing.T) {
	kinds := kubeplan.Kinds
	t.Cleanup(func() { kubeplan.Kinds = kinds })
	kubeplan.Kinds = append(slices.Clone(kinds), kubeplan.Kind{
		Name: "konnectivity.conf", Purpose: "The tunnel server's login", Users: "konnectivity-server",
		Form: rules.InKubeconfig, CA: kubeplan.ClusterCA, Verifier: kubeplan.APIServer, NeededBy: kubeplan.APIServer,
		CommonName: "system:konnectivity-server", Usages: rules.Client,
	})
	h := kubetest.NewHost(t)
	serial := func() string {
		h.Converge()
		login := h.Node().Observed.Credentials["konnectivity.conf"]
		require.Equal(t, "system:konnectivity-server", login.Leaf().Subject.CommonName)
		return pki.Serial(login.Leaf())
	}
	first := serial()
	require.Equal(t, first, serial())
	h.Force = true
	require.NotEqual(t, first, serial())
}
