package atrest

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/nacl/secretbox"

	"clustercerts/internal/encryption"
	etcdlive "clustercerts/internal/etcd/live"
	"clustercerts/internal/etcdtest"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/signer"
)

func clientOf(cluster *etcdtest.Cluster) etcdlive.Client {
	first := cluster.Members[0]
	client := etcdlive.Client{CAFile: first.File("ca.pem"), CertFile: first.File("member-e1.pem"), KeyFile: first.File("member-e1-key.pem")}
	for _, member := range cluster.Members {
		client.Endpoints = append(client.Endpoints, member.ClientURL)
	}
	return client
}

// put stores a value as an API server would with the secret, or in the clear with none.
func put(t *testing.T, cluster *etcdtest.Cluster, path string, secret []byte, size int) []byte {
	value := append([]byte("k8s\x00"+rand.Text()), make([]byte, size)...)
	if secret != nil {
		nonce := [24]byte([]byte(rand.Text()))
		value = secretbox.Seal(append([]byte("k8s:enc:secretbox:v1:key:"), nonce[:]...), value, &nonce, (*[32]byte)(secret))
	}
	client := clientOf(cluster)
	command := exec.Command(filepath.Join(cluster.Members[0].BinDir, "etcdctl"), "--endpoints", client.Endpoints[0], "--command-timeout=1m",
		"--cacert", client.CAFile, "--cert", client.CertFile, "--key", client.KeyFile, "put", "/registry/"+path)
	command.Stdin = bytes.NewReader(value)
	output, err := command.CombinedOutput()
	require.NoError(t, err, string(output))
	return value
}

func snapshot(t *testing.T, member *etcdtest.Member) []byte {
	path := filepath.Join(t.TempDir(), "snapshot.db")
	_, err := member.Etcdctl("--endpoints="+member.ClientURL, "snapshot", "save", path)
	require.NoError(t, err)
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

func TestCountingAndScrubbingRealEtcdAndEtcdEvents(t *testing.T) {
	main, events := etcdtest.Start(t, etcdtest.Options{}), etcdtest.Start(t, etcdtest.Options{Members: 1})
	etcd := stores{prefix: "/registry/", clusters: []etcdlive.Client{clientOf(main), clientOf(events)}, apart: map[string]int{"events": 1}}
	h, oldSecret, newSecret := held{ring: encryption.Keyring{}}, encryption.NewSecret(), encryption.NewSecret()
	oldKey := encryption.Key{Provider: "secretbox", Name: "key", ID: h.ring.Add(oldSecret)}
	newKey := encryption.Key{Provider: "secretbox", Name: "key", ID: h.ring.Add(newSecret)}
	h.Shape = encryption.Shape{{Resources: []string{"secrets", "events"}, Keys: []encryption.Key{newKey, encryption.Plain}}}
	for i := range 20 {
		put(t, main, fmt.Sprint("pods/a/", i), nil, 0)
	}
	put(t, main, "masterleases/192.0.2.1", nil, 0)
	large, plain := put(t, main, "secrets/a/large", oldSecret, 1<<20), put(t, main, "secrets/a/plain", nil, 0)
	event := put(t, events, "events/a/one", oldSecret, 0)

	assert.Equal(t, &kubeplan.StoredValues{Servers: []string{"192.0.2.1"}, Holdings: []encryption.Holding{
		{Resource: "secrets", Key: oldKey, Count: 1, Example: "/registry/secrets/a/large"},
		{Resource: "secrets", Key: encryption.Plain, Count: 1, Example: "/registry/secrets/a/plain"},
		{Resource: "events", Key: oldKey, Count: 1, Example: "/registry/events/a/one"},
	}}, h.count(t.Context(), etcd, nil))

	put(t, main, "secrets/a/large", newSecret, 0)
	put(t, main, "secrets/a/plain", newSecret, 0)
	var traces [][]byte
	require.NoError(t, etcdlive.EachTrace(iotest.HalfReader(bytes.NewReader(snapshot(t, main.Members[1]))), "/registry/",
		func(_, value []byte) error {
			traces = append(traces, bytes.Clone(value))
			return nil
		}))
	assert.True(t, bytes.Contains(bytes.Join(traces, nil), large), "the search misses an earlier revision")

	err := h.scrub(t.Context(), etcd)
	require.ErrorContains(t, err, "/registry/events/a/one is under "+oldKey.String())

	put(t, events, "events/a/one", newSecret, 0)
	writes := main.UnderWrites(func() { require.NoError(t, h.scrub(t.Context(), etcd)) })
	assert.Zero(t, writes.Lost)
	assert.False(t, writes.QuorumLost)
	for _, member := range append(main.Members, events.Members...) {
		data := snapshot(t, member)
		assert.False(t, bytes.Contains(data, large[:99]) || bytes.Contains(data, plain) || bytes.Contains(data, event), member.Name)
	}
}

func TestNoMemberIsDefragmentedWhileAnotherIsDown(t *testing.T) {
	if testing.Short() {
		t.Skip("NOT RUN: it waits half a minute for the member")
	}
	cluster := etcdtest.Start(t, etcdtest.Options{})
	cluster.Members[2].Stop()

	err := held{}.scrub(t.Context(), stores{prefix: "/registry/", clusters: []etcdlive.Client{clientOf(cluster)}})

	require.ErrorContains(t, err, "e3 is unreachable")
	assert.NotContains(t, cluster.Members[0].Log(), "defragment")
}

func TestTheSlowerOfTwoRunsMakesNoSecondKey(t *testing.T) {
	work := kubeplan.Work{Paths: inventory.KubePaths{CertDir: t.TempDir()}}
	record := kubeplan.EncryptionJob{Number: 1, Resources: []string{"secrets"}, To: encryption.Key{Provider: "secretbox", Name: "key"}}
	order := kubeplan.EncryptionChange{File: filepath.Join(work.Paths.CertDir, "file"), Job: &record}
	order.Saw = new(kubeplan.Encryption).Precondition()
	change := kubeplan.Change{Does: kubeplan.SetEncryption, Encryption: &order}
	require.NoError(t, Apply(t.Context(), work, change, signer.Delivery{}))

	var refusal *finding.Refusal
	require.ErrorAs(t, Apply(t.Context(), work, change, signer.Delivery{}), &refusal)

	assert.Equal(t, finding.ChangedMeanwhile, refusal.Code)
	h, err := read(work.Paths.CertDir, order.File)
	require.NoError(t, err)
	assert.Len(t, h.Secrets, 1)
	assert.Contains(t, h.Secrets, h.Job.To.ID)
}
