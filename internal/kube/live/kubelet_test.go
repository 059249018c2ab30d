package live_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
)

func TestTheSettingsOfAStoppedKubeletComeFromKubespraysFiles(t *testing.T) {
	dir := t.TempDir()
	paths := inventory.KubePaths{ConfigDir: dir, CertDir: dir, KubeletDir: "/kubelet"}
	write := func(name, content string) {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	write("kubelet.env", "KUBELET_HOSTNAME=\"--hostname-override=Node1\"\n"+
		"KUBELET_ARGS=\"--config="+dir+"/kubelet-config.yaml \\\n--port 10999 \\\n \"\n")

	write("kubelet-config.yaml", "address: \"2001:db8::1\"\nport: 10250\nrotateCertificates: true\n")
	require.Equal(t, kubelive.KubeletSettings{
		NodeName: "node1", Kubeconfig: paths.ConfigDir + "/kubelet.conf",
		CertDir: "/kubelet/pki", Rotates: true, Address: "[2001:db8::1]:10999", Health: "127.0.0.1:10248",
		CertFile: "/kubelet/pki/kubelet.crt", KeyFile: "/kubelet/pki/kubelet.key",
	}, kubelive.ReadKubeletSettings(paths))

	write("kubelet-config.yaml", "address: \"::\"\nserverTLSBootstrap: true\nhealthzPort: 10998\n")
	want := kubelive.KubeletSettings{NodeName: "node1", Kubeconfig: paths.ConfigDir + "/kubelet.conf",
		CertDir: "/kubelet/pki", Address: "127.0.0.1:10999", Health: "127.0.0.1:10998"}
	require.Equal(t, want, kubelive.ReadKubeletSettings(paths))
}

func TestAHostIsNotItsOwnPeer(t *testing.T) {
	peers := []string{"127.0.0.1", "cp2", "2001:db8::2", "[2001:db8::3]", "192.0.2.4:443"}
	require.Equal(t, []string{"cp2:6443", "[2001:db8::2]:6443", "[2001:db8::3]:6443", "192.0.2.4:443"}, kubelive.OtherHosts(peers, 6443))
}

func TestTheKubeletsDropInsOverrideItsConfigurationAndMustBeWhole(t *testing.T) {
	dir := t.TempDir()
	kubelet := kubelive.Component{Name: kubeplan.Kubelet, Paths: inventory.KubePaths{ConfigDir: dir, CertDir: dir, KubeletDir: "/kubelet"}}
	write := func(name, content string) {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("kind: KubeletConfiguration\n"+content), 0o600))
	}
	problems := func() (files []string) {
		for _, n := range kubelet.Named() {
			if n.Problem != "" {
				files = append(files, filepath.Base(n.Path))
			}
		}
		return files
	}
	write("kubelet.env", `KUBELET_ARGS="--kubeconfig=/k.conf --config=`+dir+"/config.yaml --config-dir="+dir+`/conf.d --healthz-port=3"`)
	write("config.yaml", "port: 1\nrotateCertificates: true\nauthentication: {x509: {clientCAFile: /ca.crt}}")
	require.Equal(t, []string{"conf.d"}, problems())

	write("conf.d/10-tls.conf", "port: 2\ntlsCertFile: /own.crt\ntlsPrivateKeyFile: /own.key\nauthentication: {anonymous: {}}")
	write("conf.d/20/last.conf", "port: 10999\nhealthzPort: 4\nrotateCertificates: false")
	write("conf.d/30-ignored.yaml", "port: [")
	settings := kubelet.KubeletSettings()
	settings.NodeName = ""
	require.Equal(t, kubelive.KubeletSettings{
		Kubeconfig: "/k.conf", CertDir: "/kubelet/pki", CertFile: "/own.crt", KeyFile: "/own.key", ClientCAFile: "/ca.crt",
		Address: "127.0.0.1:10999", Health: "127.0.0.1:3",
	}, settings)
	require.Empty(t, problems())

	write("conf.d/40-cut.conf", "port: [")
	require.Equal(t, []string{"40-cut.conf"}, problems())
}
