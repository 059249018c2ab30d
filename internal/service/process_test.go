package service

import (
	"net"
	"net/netip"
	"os"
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
