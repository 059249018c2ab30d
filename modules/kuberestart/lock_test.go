package kuberestart_test

import (
	"bytes"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	kubeplan "clustercerts/internal/kube/plan"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/kuberestart"
)

func TestAPIServerRestartsTakeALockThatOutlivesNoHolder(t *testing.T) {
	member := etcdtest.Start(t, etcdtest.Options{Members: 1}).Members[0]
	first, second := newControlPlanes(t, "--etcd-servers="+member.ClientURL, "--etcd-cafile="+member.File("ca.pem"),
		"--etcd-certfile="+member.File("admin-e1.pem"), "--etcd-keyfile="+member.File("admin-e1-key.pem"))
	locked := func() bool {
		leases, err := member.Etcdctl("lease", "list")
		return err == nil && strings.Contains(leases, "found 1 leases")
	}

	// This run keeps the lock, because its API server does not get ready.
	first.answers(http.StatusInternalServerError)
	holder := exec.CommandContext(t.Context(), mt.Binary(), "-")
	holder.Stdin = bytes.NewReader(first.stale(second).JSON(kuberestart.Module))
	old := first.pid(kubeplan.APIServer)
	require.NoError(t, holder.Start())
	require.Eventually(t, func() bool { return locked() && first.pid(kubeplan.APIServer) != old }, time.Minute, 50*time.Millisecond)

	task, pid := second.stale(first), second.pid(kubeplan.APIServer)
	restart(task, mt.Args{"timeout": "1s", "allow_outage": true}).Refused(t, "lock_unavailable")
	require.Equal(t, pid, second.pid(kubeplan.APIServer))

	require.NoError(t, holder.Process.Kill())
	require.Error(t, holder.Wait())
	first.answers(http.StatusOK)
	require.Equal(t, "restarted", restart(task).OK(t).State)
	require.False(t, locked())
}

func TestWithoutTheLockOnlyAServerThatServesNobodyIsRestarted(t *testing.T) {
	own, peer := newControlPlanes(t) // They name no etcd.
	task := own.stale(peer)
	restart(task, mt.Args{"timeout": "1s"}).Refused(t, "lock_unavailable")

	own.answers(http.StatusInternalServerError)
	old := own.pid(kubeplan.APIServer)
	require.True(t, restart(task, mt.Args{"timeout": "1s"}).Changed)
	require.NotEqual(t, old, own.pid(kubeplan.APIServer))

	own.answers(http.StatusOK)
	require.Contains(t, restart(own.stale(peer), mt.Args{"allow_outage": true}).OK(t).Warned(), "without the lock")
}
