package apply_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubetest"
	mt "clustercerts/internal/moduletest"
)

func TestALinkedPairIsRenewedWhereItLies(t *testing.T) {
	// The second is mostly another file system, across which nothing can be renamed.
	for _, parent := range []string{t.TempDir(), "/dev/shm"} {
		away, err := os.MkdirTemp(parent, "linked") //nolint:usetesting // It must be able to lie elsewhere.
		require.NoError(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(away) })
		h := kubetest.NewHost(t)
		h.Converge()
		mt.Shell(t, h.Paths.CertDir, "for f in apiserver.crt apiserver.key; do mv $f "+away+"/api-$f; ln -s "+away+"/api-$f $f; done")
		pod(h, "kube-apiserver.yaml", "api", "kube-apiserver", "--tls-cert-file=/in/ssl/apiserver.crt",
			"--tls-private-key-file=/in/ssl/apiserver.key")
		before := h.Read("kubernetes/ssl/apiserver.crt")

		h.Force = true
		h.Converge()
		assert.NotEqual(t, before, string(mt.Read(t, away+"/api-apiserver.crt")))
		backups, _ := filepath.Glob(h.Paths.CertDir + "/.clustercerts-backup/apiserver.crt@*")
		require.Len(t, backups, 1)
		assert.Equal(t, before, string(mt.Read(t, backups[0])))

		h.Write("kubernetes/ssl/apiserver.key", "damaged")
		h.Converge()
		mt.Shell(t, h.Paths.CertDir, "test -L apiserver.crt && test -L apiserver.key && openssl verify -CAfile ca.crt apiserver.crt")
		assert.Equal(t, []string{"api-apiserver.crt", "api-apiserver.key"}, strings.Fields(mt.Shell(t, away, "ls -A")))
	}
}

func TestALinkToAnothersFileIsReplacedAndThatFileKept(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	mt.Shell(t, h.Paths.ConfigDir, companyCert+"\ncd ssl; ln -sf ../public.crt apiserver.crt; ln -sf ../public.key apiserver.key")
	theirs := h.Read("kubernetes/public.crt") + h.Read("kubernetes/public.key")
	h.Converge()
	assert.Equal(t, theirs, h.Read("kubernetes/public.crt")+h.Read("kubernetes/public.key"))

	mt.Shell(t, h.Paths.CertDir, "for e in crt key; do ln -sf apiserver-kubelet-client.$e apiserver.$e; done")
	h.Converge()
	seen := h.Node().Observed.Credentials
	assert.Empty(t, seen[kubeplan.APIServerCert].Cert.Link)
	assert.NotEqual(t, seen[kubeplan.APIServerCert].Leaf(), seen[kubeplan.KubeletClientCert].Leaf())
}
