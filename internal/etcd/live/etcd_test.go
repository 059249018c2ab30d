package live

import (
	"bytes"
	"encoding/binary"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/state"
)

func TestEnvFilesAsPeopleSaveThem(t *testing.T) {
	text := "\ufeffETCD_NAME=e1\r\n# ETCD_NAME=old\n; ETCD_NAME=older\n" +
		"export ETCD_DATA_DIR = \"/var/lib/etcd\" \nOTHER=1\nETCD_INITIAL_CLUSTER=a=1,\\\nb=2"
	assert.Equal(t, Settings{"ETCD_NAME": "e1", "ETCD_DATA_DIR": "/var/lib/etcd", "ETCD_INITIAL_CLUSTER": "a=1,b=2"}, ParseEnv([]byte(text)))
	assert.Equal(t, Settings{"ETCD_CERT_FILE": "/a=b"}, ParseFlags([]string{"etcd", "--cert-file=/a=b"}))
}

func TestTheAddressToProbe(t *testing.T) {
	for urls, want := range map[string]string{
		"https://192.0.2.1:2379,https://127.0.0.1:2379":   "192.0.2.1:2379",
		"http://127.0.0.1:2379, https://[2001:db8::1]:99": "[2001:db8::1]:99",
		"https://0.0.0.0:2379":                            "127.0.0.1:2379",
		"https://[::]:2379":                               "127.0.0.1:2379",
		"http://127.0.0.1:2379":                           "",
		"https://192.0.2.1":                               "",
	} {
		config, err := NewConfig("etcd", Settings{"ETCD_LISTEN_CLIENT_URLS": urls})
		assert.Equal(t, want, config.client.address)
		assert.Equal(t, want == "", err != nil, urls)
	}
}

// Go never sends loopback through a proxy, so no test against etcd could show this.
func TestNoClientUsesAProxy(t *testing.T) {
	a := Config{}.connect()
	for _, client := range []*http.Transport{a.clients, a.own, a.peers} {
		assert.Nil(t, client.Proxy)
	}
}

func TestAPeerThatNeverAnswersIsGivenUp(t *testing.T) {
	t.Parallel()
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	_, err := Config{}.connect().askPeer(t.Context(), server.URL, "/members")
	assert.True(t, isDown(err), err)
}

func TestRepliesAreBounded(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, 1<<20+1)) }))
	defer server.Close()
	_, err := Config{}.connect().askPeer(t.Context(), server.URL, "/members")
	require.ErrorContains(t, err, "limit of 1 MiB")

	list := func(count int) []byte { return []byte("[" + strings.Repeat(`{"id":1},`, count-1) + `{"id":255}]`) }
	members, err := parseMembers(list(100))
	require.NoError(t, err)
	assert.Equal(t, "ff", members[99].Name)
	_, err = parseMembers(list(101))
	assert.ErrorIs(t, err, errMalformed)
}

func TestARevokeThatMayHaveWorkedIsNotRepeated(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	calls := make(chan string, 3)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		calls <- r.URL.Path
		w.Header().Set("Grpc-Status", "14")
	}))
	defer server.Close()
	leases{api: Config{}.connect(), endpoints: []string{closed.URL, server.URL, server.URL}}.revoke(t.Context(), rollLock)
	assert.Len(t, calls, 1)
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte{0x08, 0x96, 0x01, 0x12, 0x01, 'a', 0x1d, 1, 2, 3, 4, 0x21, 1, 2, 3, 4, 5, 6, 7, 8}, uint64(1)<<63)
	f.Add([]byte{0x12, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01}, uint64(0))
	f.Fuzz(func(t *testing.T, data []byte, number uint64) {
		if _, err := decode(data); err != nil {
			return
		}
		// A well-formed message ends where a field can begin.
		longer, err := decode(binary.AppendUvarint(append(bytes.Clone(data), 7<<3), number))
		require.NoError(t, err)
		assert.Equal(t, number, longer.numbers[7])
	})
}

func FuzzParseMembers(f *testing.F) {
	f.Add([]byte(`[{"id":18446744073709551615,"name":"e1","peerURLs":["https://[::1]:2380"],"clientURLs":["x"],"isLearner":true},null]`))
	f.Fuzz(func(t *testing.T, reply []byte) {
		if members, err := parseMembers(reply); err == nil {
			cluster := state.Membership{Members: members, Self: members[0].ID}
			assert.NotEmpty(t, cluster.Own().Name)
			assert.NotContains(t, cluster.Hosts(), "")
		}
	})
}

func FuzzSettings(f *testing.F) {
	f.Add("ETCD_LISTEN_CLIENT_URLS=\"https://[::]:2379\"\nETCD_LISTEN_PEER_URLS=https://:2380\\\n,x\nETCD_INITIAL_CLUSTER=a=b,c")
	f.Add("--listen-client-urls=https://localhost:1 --name")
	f.Fuzz(func(t *testing.T, text string) {
		for _, settings := range []Settings{ParseEnv([]byte(text)), ParseFlags(strings.Fields(text))} {
			if config, err := NewConfig("etcd", settings); err == nil {
				config.configuredPeers()
				assert.Regexp(t, `:\d+$`, config.client.address)
			}
		}
	})
}
