package live_test

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
)

func TestReadinessLogsInWhereAnonymousRequestsAreOffAndTrustsOnlyTheClustersCA(t *testing.T) {
	dir, spec := t.TempDir(), pki.KeySpec{Type: "ecdsa"}
	paths := inventory.KubePaths{ConfigDir: dir, CertDir: dir}
	ca, err := pki.NewCA("kubernetes", spec, time.Hour, time.Now())
	require.NoError(t, err)
	key, err := pki.NewKey(spec)
	require.NoError(t, err)
	identity := pki.Identity{Names: pki.Names{"kubernetes"}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}, Validity: time.Hour}
	cert, err := ca.Issue(identity, key.Public(), time.Now())
	require.NoError(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if len(r.TLS.PeerCertificates) == 0 {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	pair := tls.Certificate{Certificate: [][]byte{cert.Raw}, PrivateKey: key}
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, Certificates: []tls.Certificate{pair}}
	server.StartTLS()
	defer server.Close()
	address := server.Listener.Addr().String()

	other, err := pki.NewCA("kubernetes", spec, time.Hour, time.Now())
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/ca.crt", pki.Certs{other.Cert}.PEM(), 0o600))
	require.ErrorContains(t, kubelive.APIServerReady(address, paths), "unknown authority")

	require.NoError(t, os.WriteFile(dir+"/ca.crt", pki.Certs{ca.Cert}.PEM(), 0o600))
	require.ErrorContains(t, kubelive.APIServerReady(address, paths), "refused this host's credentials")

	file, err := kubeconfig.New("https://"+address, "admin")
	require.NoError(t, err)
	context, err := file.Current()
	require.NoError(t, err)
	encoded, err := pki.EncodeKey(key)
	require.NoError(t, err)
	context.SetClient(kubeconfig.Source{Data: pki.Certs{cert}.PEM()}, kubeconfig.Source{Data: encoded})
	config, err := file.Bytes()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(dir+"/admin.conf", config, 0o600))
	require.NoError(t, kubelive.APIServerReady(address, paths))
}
