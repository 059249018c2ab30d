package live_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

func write(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
}

func TestKubeadmsNamesComeFromEveryDocumentAndTheManifest(t *testing.T) {
	dir := t.TempDir()
	write(t, dir+"/kubeadm-config.yaml", `kind: InitConfiguration
---
kubernetesVersion: v1.35.8
controlPlaneEndpoint: "[2001:db8::9]:443"
networking: {serviceSubnet: "10.96.0.0/12,fd00::/116", dnsDomain: k8s.test}
apiServer: {certSANs: [API.example.test, "not a name"]}
etcd: {local: {peerCertSANs: [peer.example.test]}}
---
kind: KubeletConfiguration
`)
	write(t, dir+"/manifests/kube-apiserver.yaml", `spec:
  containers:
  - image: registry.example.test:5000/kube-apiserver:v1.34.3
    command: [kube-apiserver, --advertise-address=192.0.2.1]
`)
	require.Equal(t, kubeplan.Kubeadm{Version: "1.34.3", Names: map[string]pki.Names{
		kubeplan.APIServerCert:  {"api.example.test", "192.0.2.1", "2001:db8::9", "kubernetes.default.svc.k8s.test", "10.96.0.1"},
		kubeplan.EtcdServerCert: {"192.0.2.1"},
		kubeplan.EtcdPeerCert:   {"peer.example.test", "192.0.2.1"},
	}}, kubelive.ReadKubeadm(kubelive.Component{Name: kubeplan.APIServer, Paths: inventory.NewKubePaths(dir, "")}))
}

func TestTheCertificateDirectoryIsFoundWithNoInventory(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"pki", "ssl"} {
		write(t, filepath.Join(dir, name, "ca.crt"), "")
		require.Equal(t, filepath.Join(dir, name), kubelive.FindCertDir(dir))
	}
	write(t, dir+"/manifests/kube-apiserver.yaml", "spec: {containers: [{command: [--tls-cert-file="+dir+"/pki/apiserver.crt]}]}")
	require.Equal(t, dir+"/pki", kubelive.FindCertDir(dir))
}

func TestAHostThatIsYetToJoinHasLostNoKubeletConf(t *testing.T) {
	dir := t.TempDir()
	paths := inventory.KubePaths{ConfigDir: dir, CertDir: dir, KubeletDir: dir}
	joined := func() bool { return kubelive.Joined(paths, kubelive.ReadKubeletSettings(paths)) }
	for _, name := range []string{"ca.crt", "bootstrap-kubelet.conf", "pki/kubelet.crt"} {
		write(t, filepath.Join(dir, name), "")
		require.False(t, joined(), name)
	}
	write(t, dir+"/pki/kubelet-client-current.pem", "")
	require.True(t, joined())
}
