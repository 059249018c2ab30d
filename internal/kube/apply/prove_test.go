package apply_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	"clustercerts/internal/rules"
)

// apiServer serves the host's apiserver.crt, answers 401 to the logins that admits turns away, and is named in admin.conf.
func apiServer(t *testing.T, h *kubetest.Host, admits func(*x509.Certificate) bool) *httptest.Server {
	h.Converge()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !admits(r.TLS.PeerCertificates[0]) {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	pair, err := tls.LoadX509KeyPair(h.Path("kubernetes/ssl/apiserver.crt"), h.Path("kubernetes/ssl/apiserver.key"))
	require.NoError(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAnyClientCert}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	h.Write("kubernetes/admin.conf", strings.Replace(h.Read("kubernetes/admin.conf"), "https://127.0.0.1:6443", server.URL, 1))
	return server
}

func renewAdmin(h *kubetest.Host) error {
	h.Force, h.Running = true, true
	work := h.Plan()
	work.Changes = rules.Filter(work.Changes, func(c kubeplan.Change) bool { return c.Name == kubeplan.AdminConf })
	_, err := kubeapply.Apply(work, h.Sign(work))
	return err
}

func requireNotWorking(t *testing.T, err error, why string) {
	refusal, refused := errors.AsType[*finding.Refusal](err)
	require.True(t, refused, err)
	require.Equal(t, finding.NotWorking, refusal.Code)
	require.Contains(t, refusal.Message, why)
}

func TestALoginThatItsServerRejectsDoesNotReplaceOneThatWorks(t *testing.T) {
	t.Parallel()
	h := kubetest.NewHost(t)
	var known atomic.Pointer[x509.Certificate]
	apiServer(t, h, func(login *x509.Certificate) bool { return login.Equal(known.Load()) })
	known.Store(h.Node().Observed.Credentials[kubeplan.AdminConf].Leaf())
	before := h.Read("kubernetes/admin.conf")

	requireNotWorking(t, renewAdmin(h), "lets the old one in")
	require.Equal(t, before, h.Read("kubernetes/admin.conf"))
}

func TestTheClosingCheckFailsForALoginThatDoesNotWork(t *testing.T) {
	t.Parallel()
	h := kubetest.NewHost(t)
	var shut atomic.Bool
	server := apiServer(t, h, func(*x509.Certificate) bool { return !shut.Load() })
	check := kubeplan.Check{Paths: h.Paths, Logins: []string{kubeplan.AdminConf}}
	require.NoError(t, renewAdmin(h))
	connected, _, err := kubeapply.Check(check)
	require.NoError(t, err)
	require.Equal(t, 1, connected)

	shut.Store(true)
	_, _, err = kubeapply.Check(check)
	requireNotWorking(t, err, "it rejects the certificate")

	server.Close()
	_, silent, err := kubeapply.Check(check)
	require.NoError(t, err, "a server that is away says nothing of the files")
	require.Len(t, silent, 1)
}

func TestTheClosingCheckFailsForAKubeconfigThatDoesNotTrustItsServer(t *testing.T) {
	t.Parallel()
	h := kubetest.NewHost(t)
	apiServer(t, h, func(*x509.Certificate) bool { return true })
	h.Write("kubernetes/admin.conf", strings.Replace(h.Read("kubernetes/admin.conf"), "server:", "tls-server-name: elsewhere\n    server:", 1))

	_, _, err := kubeapply.Check(kubeplan.Check{Paths: h.Paths, Logins: []string{kubeplan.AdminConf}})
	requireNotWorking(t, err, "does not verify")
}
