package kubefiles_test

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/certstore"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

var ecdsa = pki.KeySpec{Type: "ecdsa"}

// host is a control plane in a temporary directory. It starts with its CAs, two manifests and a kubelet.conf that leads nowhere.
type host struct {
	t     *testing.T
	root  string
	paths inventory.KubePaths
	force bool
}

func newHost(t *testing.T) *host {
	root := t.TempDir()
	h := &host{t: t, root: root, paths: inventory.KubePaths{
		ConfigDir: root + "/kubernetes", CertDir: root + "/kubernetes/ssl", KubeletDir: root + "/kubelet", RootKubeconfig: root + "/config",
	}}
	for _, name := range []string{"ca", "front-proxy-ca"} {
		ca, err := pki.NewCA(name, ecdsa, 3650*inventory.Day, time.Now())
		require.NoError(t, err)
		key, err := pki.EncodeKey(ca.Key)
		require.NoError(t, err)
		h.write("kubernetes/ssl/"+name+".crt", string(pki.Certs{ca.Cert}.PEM()))
		h.write("kubernetes/ssl/"+name+".key", string(key))
	}
	h.write("kubernetes/manifests/kube-apiserver.yaml", "")
	h.write("kubernetes/manifests/kube-scheduler.yaml", "")
	h.write("kubernetes/kubelet.env", `KUBELET_HOSTNAME="--hostname-override=cp1"`)
	h.write("kubernetes/kubelet.conf", `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": "https://lb.example.test"}}],
		"users": [{"name": "u", "user": {"client-certificate": "gone.pem", "client-key": "gone.pem"}}]}`)
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) write(name, content string) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	require.NoError(h.t, os.WriteFile(h.path(name), []byte(content), 0o600))
}

func (h *host) plan() kubepki.Work {
	observed, err := observe.KubeFiles(h.paths)
	require.NoError(h.t, err)
	plan := kubepki.Judge([]kubepki.Node{{Observed: &observed, Variables: inventory.Kube{
		Host: inventory.Host{Name: "cp1", Groups: []string{"kube_control_plane"}}, Force: h.force, KeyAlgorithm: "ECDSA-P256",
		Validity: inventory.Duration(365 * inventory.Day), Port: 6443, DNSDomain: "cluster.local", ServiceAddresses: "10.233.0.0/18",
	}}}, time.Now())
	require.Empty(h.t, plan.BadVariables)
	return kubepki.Work{Paths: h.paths, Now: time.Now(), Changes: plan.Hosts["cp1"].Changes}
}

func (h *host) batch(work kubepki.Work) kubepki.Batch {
	batch := kubepki.Batch{CertDir: h.paths.CertDir, Now: work.Now}
	for _, change := range work.Changes {
		if change.Issue != nil {
			batch.Orders = append(batch.Orders, kubepki.Order{Host: "cp1", NodeName: "cp1", Name: change.Name, Issue: *change.Issue})
		}
	}
	return batch
}

func (h *host) sign(work kubepki.Work) kubefiles.Signed {
	requests, err := kubefiles.Request(work)
	require.NoError(h.t, err)
	signed, rejections := kubefiles.Sign(h.batch(work), map[string]kubefiles.Requests{"cp1": requests})
	require.Empty(h.t, rejections)
	return signed["cp1"]
}

func apply(work kubepki.Work, change kubepki.Change, signed kubefiles.Signed) error {
	work.Changes = []kubepki.Change{change}
	_, err := kubefiles.Apply(work, signed)
	return err
}

// converge runs once, and requires that nothing is left to do or lying about.
func (h *host) converge() {
	work := h.plan()
	signed := h.sign(work)
	for _, change := range work.Changes {
		require.NoError(h.t, apply(work, change, signed))
	}
	h.force = false
	require.Empty(h.t, h.plan().Changes)
	require.NoError(h.t, filepath.WalkDir(h.root, func(path string, _ os.DirEntry, err error) error {
		require.False(h.t, certstore.IsLeftover(filepath.Base(path)), path)
		return err
	}))
	for cert, key := range map[string]string{
		"kubernetes/ssl/apiserver.crt": "kubernetes/ssl/apiserver.key", "kubelet/pki/kubelet-client-current.pem": "kubelet/pki/kubelet-client-current.pem",
	} {
		_, err := tls.LoadX509KeyPair(h.path(cert), h.path(key))
		require.NoError(h.t, err)
	}
}

func TestMissingCredentialsAreMadeWithTheNamesInUse(t *testing.T) {
	h := newHost(t)
	h.converge()

	pair, err := tls.LoadX509KeyPair(h.path("kubernetes/ssl/apiserver.crt"), h.path("kubernetes/ssl/apiserver.key"))
	require.NoError(t, err)
	require.NoError(t, pair.Leaf.VerifyHostname("lb.example.test"))
	for _, secret := range []string{"kubernetes/ssl/apiserver.key", "kubernetes/scheduler.conf", "kubelet/pki/kubelet-client-current.pem"} {
		info, err := os.Stat(h.path(secret))
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode().Perm(), secret)
	}
	require.NoFileExists(t, h.path("kubernetes/super-admin.conf"))
}

func TestARunThatEndsAfterAnyChangeIsFinishedByTheNext(t *testing.T) {
	for done := range len(newHost(t).plan().Changes) {
		h := newHost(t)
		work := h.plan()
		signed := h.sign(work)
		for _, change := range work.Changes[:done] {
			require.NoError(t, apply(work, change, signed))
		}
		h.converge()
	}
}

func TestACertificateWhoseKeyIsStillStagedGetsIt(t *testing.T) {
	for _, force := range []bool{false, true} {
		h := newHost(t)
		h.converge()
		key := h.path("kubernetes/ssl/apiserver.key")
		require.NoError(t, os.Rename(key, certstore.Staged(key)))
		h.write("kubernetes/ssl/apiserver.key", "the old key")
		h.force = force
		h.converge()
	}
}

func TestAKeyThatAnAbortedRunStagedInVainIsDropped(t *testing.T) {
	h := newHost(t)
	h.converge()
	h.force = true
	h.sign(h.plan())
	h.force = false
	require.Len(t, h.plan().Changes, 1)
	h.converge()
}

func TestACertificateIsNeverInstalledBesideAnotherKey(t *testing.T) {
	h := newHost(t)
	h.converge()
	h.force = true
	work := h.plan()
	signed := h.sign(work)
	before, err := os.ReadFile(h.path("kubernetes/ssl/apiserver.crt"))
	require.NoError(t, err)
	require.NoError(t, os.Rename(h.path("kubernetes/ssl/front-proxy-client.key"), h.path("kubernetes/ssl/apiserver.key")))

	require.ErrorContains(t, apply(work, work.Changes[0], signed), "changed during this run")
	after, err := os.ReadFile(h.path("kubernetes/ssl/apiserver.crt"))
	require.NoError(t, err)
	require.Equal(t, before, after)
}

func TestOneBadRequestDoesNotStopTheOthers(t *testing.T) {
	h := newHost(t)
	h.converge()
	h.force = true
	work := h.plan()
	requests, err := kubefiles.Request(work)
	require.NoError(t, err)
	requests[kubepki.APIServerCert], requests[kubepki.AdminConf] = signer.Request{CSR: []byte("damaged")}, requests["scheduler.conf"]

	signed, rejections := kubefiles.Sign(h.batch(work), map[string]kubefiles.Requests{"cp1": requests})
	require.Len(t, rejections, 2)
	require.Len(t, signed["cp1"], len(requests)-2)
}

func TestRootsKubeconfigMayBeALink(t *testing.T) {
	h := newHost(t)
	h.converge()
	admin, err := os.ReadFile(h.path("kubernetes/admin.conf"))
	require.NoError(t, err)
	h.write("dotfiles/config", string(admin))
	for _, target := range []string{"dotfiles/config", "kubernetes/admin.conf"} {
		require.NoError(t, os.Symlink(h.path(target), h.paths.RootKubeconfig))
		h.force = true
		h.converge()
		_, err := os.Readlink(h.paths.RootKubeconfig)
		require.NoError(t, err)
		require.NoError(t, os.Remove(h.paths.RootKubeconfig))
	}
}

func TestALostOrDamagedKubeletConfIsRebuilt(t *testing.T) {
	h := newHost(t)
	h.converge()
	for _, lose := range []func(){
		func() { require.NoError(t, os.Remove(h.path("kubernetes/kubelet.conf"))) },
		func() { h.write("kubernetes/kubelet.conf", "{") },
		func() { h.write("kubernetes/kubelet.conf", ""); require.NoError(t, os.RemoveAll(h.path("kubelet"))) },
	} {
		lose()
		h.converge()
		login, err := observe.Kubeconfig(h.path("kubernetes/kubelet.conf"))
		require.NoError(t, err)
		require.Equal(t, "system:node:cp1", login.Leaf().Subject.CommonName)
		require.Equal(t, "https://127.0.0.1:6443", login.Config.Server)
		require.NotNil(t, login.Cert.Certs.Issuer(login.Config.CA))
	}
}

func TestACertificateForAnotherPurposeIsNotInstalledAlthoughItFitsTheKey(t *testing.T) {
	h := newHost(t)
	work := h.plan()
	other := h.plan()
	other.Changes[0].Issue.Identity.Names = pki.Names{"elsewhere"}

	require.ErrorContains(t, apply(work, work.Changes[0], h.sign(other)), "refusing to install")
	require.NoFileExists(t, h.path("kubernetes/ssl/apiserver.crt"))
}
