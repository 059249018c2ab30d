package etcdround_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
)

func TestAClusterWithNoLeaderFailsTheRunOnceTheFilesAreRepaired(t *testing.T) {
	l := running(t, etcdtest.Options{})
	l.etcd.Members[2].Stop()
	assert.Empty(t, l.play(mt.Run, nil).OK(t).Undone, "somebody has stopped one, and the rest have quorum")

	l.etcd.Members[1].Stop()
	l.sh("rm cp/ssl/node-cp.pem")
	first := l.play(mt.Run, nil).OK(t)
	require.True(t, first.Again)
	assert.Empty(t, first.Undone)
	l.judge("cp", "node")
	l.plan = mt.Args{"previous": []string{first.Phase}}
	assert.Contains(t, l.play(mt.Run, nil).OK(t).Undone, "e1: etcd has no leader")

	l.plan = nil
	l.etcd.Members[0].Restart()
	assert.Contains(t, l.play(mt.Run, nil).OK(t).Undone, "e1: etcd has no leader", "it waits for quorum")
	l.vars["etcd_certs_before_kubespray"] = true
	assert.Empty(t, l.play(mt.Run, nil).OK(t).Undone, "Kubespray is about to start the others")

	delete(l.vars, "etcd_certs_before_kubespray")
	l.etcd.Members[0].Kill()
	assert.Empty(t, l.play(mt.Run, nil).OK(t).Undone, "all are stopped")
}

func TestAMemberThatHangsFailsTheRun(t *testing.T) {
	l := running(t, etcdtest.Options{Members: 1})
	pid := l.etcd.Members[0].PID()
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	defer func() { require.NoError(t, syscall.Kill(pid, syscall.SIGCONT)) }()

	assert.Contains(t, l.play(mt.Run, nil).OK(t).Undone, "e1: etcd runs, but does not answer")
}

func TestAnElectionIsNoFailure(t *testing.T) {
	l := running(t, etcdtest.Options{})
	for _, member := range l.etcd.Members {
		member.Kill()
	}
	for _, member := range l.etcd.Members {
		member.Start()
	}
	result := l.play(mt.Run, nil).OK(t)
	assert.Empty(t, result.Undone)
	assert.NotContains(t, result.Warned(), "no_leader")
}
