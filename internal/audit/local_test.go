package audit

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/kubetest"
)

func TestAControlPlaneWhoseManifestsAreMovedAsideIsNoWorker(t *testing.T) {
	h := kubetest.NewHost(t)
	h.Converge()
	require.NoError(t, os.RemoveAll(h.Path("kubernetes/manifests")))

	variables, err := Places{EtcdEnvDir: h.Root, EtcdCertDir: h.Path("etcd"), KubeConfigDir: h.Paths.ConfigDir}.variables()

	require.NoError(t, err)
	assert.Equal(t, []any{"kube_control_plane"}, variables["group_names"])
}
