package service

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProcessIsFoundByItsListener(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	program, address := filepath.Base(os.Args[0]), netip.MustParseAddrPort(listener.Addr().String())
	process, _ := Listening(program, address)
	assert.Equal(t, os.Getpid(), process.PID)
	assert.WithinRange(t, process.Started, time.Now().Add(-time.Hour), time.Now())

	_, found := Listening("another-program", address)
	assert.False(t, found)
	require.NoError(t, listener.Close())
	_, found = Listening(program, address)
	assert.False(t, found)
}

func TestAFailedCommandShowsTheEndOfItsOutput(t *testing.T) {
	err := Unit{Command: `seq 100000; echo "$WHO failed" >&2; false`, Env: []string{"WHO=etcd"}}.Restart(t.Context())
	require.ErrorContains(t, err, "100000\netcd failed")
	assert.Less(t, len(err.Error()), 9000)
}

func TestLongNamesThatBeginAlikeAreToldApart(t *testing.T) {
	sleep, err := exec.LookPath("sleep")
	require.NoError(t, err)
	link := filepath.Join(t.TempDir(), "clustercerts-test-manager")
	require.NoError(t, os.Symlink(sleep, link))
	command := exec.Command(link, "60")
	require.NoError(t, command.Start())
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })

	require.Eventually(t, func() bool { return len(Named("clustercerts-test-manager")) == 1 }, time.Minute, 10*time.Millisecond)
	require.Empty(t, Named("clustercerts-tests"))
}
