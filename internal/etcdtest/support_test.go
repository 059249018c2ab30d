package etcdtest

import (
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnAddressGoesToOneMemberOnly(t *testing.T) {
	address := freeAddress(t)
	assert.False(t, reserve(t, address), "while the member is stopped")

	member, err := net.Listen("tcp", address)
	require.NoError(t, err)
	require.NoError(t, member.Close())
}

func TestAnAddressInUseIsPassedOver(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	assert.False(t, reserve(t, listener.Addr().String()))
	require.NoError(t, listener.Close())
}
