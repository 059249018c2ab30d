// Package kubetest makes a control plane's files for tests.
package kubetest

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

var ecdsa = pki.KeySpec{Type: "ecdsa"}

// Host is a control plane in a temporary directory. It starts with its CAs, two manifests and a kubelet.conf that leads nowhere.
type Host struct {
	t     *testing.T
	Root  string
	Paths inventory.KubePaths
	Force bool
	// Running has new logins tried on the server of their kubeconfig.
	Running bool
}

// NewHost makes one.
func NewHost(t *testing.T) *Host {
	root := t.TempDir()
	h := &Host{t: t, Root: root, Paths: inventory.KubePaths{
		ConfigDir: root + "/kubernetes", CertDir: root + "/kubernetes/ssl", KubeletDir: root + "/kubelet", RootKubeconfig: root + "/config",
	}}
	for _, name := range []string{"ca", "front-proxy-ca"} {
		ca, err := pki.NewCA(name, ecdsa, 3650*inventory.Day, time.Now())
		require.NoError(t, err)
		key, err := pki.EncodeKey(ca.Key)
		require.NoError(t, err)
		h.Write("kubernetes/ssl/"+name+".crt", string(pki.Certs{ca.Cert}.PEM()))
		h.Write("kubernetes/ssl/"+name+".key", string(key))
	}
	h.Write("kubernetes/manifests/kube-apiserver.yaml", "")
	h.Write("kubernetes/manifests/kube-scheduler.yaml", "")
	h.Write("kubernetes/kubelet.env", `KUBELET_HOSTNAME="--hostname-override=cp1"`)
	h.Write("kubernetes/kubelet.conf", `{"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
		"clusters": [{"name": "c", "cluster": {"server": "https://lb.example.test"}}],
		"users": [{"name": "u", "user": {"client-certificate": "gone.pem", "client-key": "gone.pem"}}]}`)
	return h
}

// Path is the full path of a name below the host's root.
func (h *Host) Path(name string) string { return filepath.Join(h.Root, name) }

// Write creates or replaces a file.
func (h *Host) Write(name, content string) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(h.Path(name)), 0o755))
	require.NoError(h.t, os.WriteFile(h.Path(name), []byte(content), 0o600))
}

// Node is the host as a survey would find it.
func (h *Host) Node() kubeplan.Node {
	observed, err := observe.KubeFiles(h.Paths)
	require.NoError(h.t, err)
	return kubeplan.Node{Observed: &observed, Variables: inventory.Kube{
		Host: inventory.Host{Name: "cp1", Groups: []string{"kube_control_plane"}}, Force: h.Force, KeyAlgorithm: "ECDSA-P256",
		Validity: inventory.Duration(365 * inventory.Day), CAValidity: inventory.Duration(1825 * inventory.Day), ConfigDir: h.Paths.ConfigDir,
		Port: 6443, DNSDomain: "cluster.local", ServiceAddresses: "10.233.0.0/18",
	}}
}

// Plan is what a run would change now.
func (h *Host) Plan() kubeplan.Work {
	plan := kubeplan.Judge([]kubeplan.Node{h.Node()}, time.Now())
	require.Empty(h.t, plan.BadVariables)
	return kubeplan.Work{Paths: h.Paths, Now: time.Now(), Running: h.Running, Changes: plan.Hosts["cp1"].Changes}
}

// Sign makes the requests and signs them.
func (h *Host) Sign(work kubeplan.Work) signer.Delivery {
	delivery, err := kubeapply.SignHere(h.Node(), work)
	require.NoError(h.t, err)
	return delivery
}

// Batch is what the work needs signed.
func (h *Host) Batch(work kubeplan.Work) signer.Batch {
	nodes := []kubeplan.Node{h.Node()}
	inside, _ := kubeapply.Batches(kubeplan.Round{Targets: nodes, ControlPlanes: nodes, Work: map[string]kubeplan.Work{"cp1": work}})
	return inside["cp1"]
}

// Apply makes one change of the work.
func Apply(work kubeplan.Work, change kubeplan.Change, signed signer.Delivery) error {
	work.Changes = []kubeplan.Change{change}
	_, err := kubeapply.Apply(work, signed)
	return err
}

// Converge runs once, and requires that nothing is left to do or lying about.
func (h *Host) Converge() {
	work := h.Plan()
	signed := h.Sign(work)
	for _, change := range work.Changes {
		require.NoError(h.t, Apply(work, change, signed))
	}
	h.Force = false
	require.Empty(h.t, h.Plan().Changes)
	require.NoError(h.t, filepath.WalkDir(h.Root, func(path string, _ os.DirEntry, err error) error {
		require.False(h.t, certstore.IsLeftover(filepath.Base(path)), path)
		return err
	}))
	for cert, key := range map[string]string{
		"kubernetes/ssl/apiserver.crt":           "kubernetes/ssl/apiserver.key",
		"kubelet/pki/kubelet-client-current.pem": "kubelet/pki/kubelet-client-current.pem",
	} {
		_, err := tls.LoadX509KeyPair(h.Path(cert), h.Path(key))
		require.NoError(h.t, err)
	}
}

// Read returns a file's content.
func (h *Host) Read(name string) string {
	data, err := os.ReadFile(h.Path(name))
	require.NoError(h.t, err)
	return string(data)
}
