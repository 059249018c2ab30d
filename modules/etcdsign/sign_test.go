package etcdsign_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/signer"
	"clustercerts/modules/etcdsign"
)

func TestMain(m *testing.M) { mt.Main(m) }

func request(t testing.TB, owner mt.Pair) *ansible.Packed[signer.Request] {
	csr, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, owner.Key)
	require.NoError(t, err)
	return ansible.Pack(signer.Request{Proofs: map[string]signer.Proof{"node": {CSR: csr}}})
}

// batch is what a task grants to workers w0, w1 and so on, with their requests.
func batch(t testing.TB, ca, worker mt.Pair, size int) mt.Args {
	dir := t.TempDir()
	ca.Save(t, dir, "ca")
	granted, requests, same := []any{}, mt.Args{}, request(t, worker)
	for i := range size {
		host := fmt.Sprint("w", i)
		requests[host], granted = same, append(granted, mt.Args{"host": host})
	}
	return mt.Args{"cert_dir": dir, "certificates": granted, "requests": requests}
}

func leaf(t testing.TB, reply mt.Reply, host string) *x509.Certificate {
	var delivery ansible.Packed[signer.Delivery]
	require.NoError(t, delivery.UnmarshalText([]byte(reply.Deliveries[host])))
	return delivery.Value.Certs["node"].Leaf()
}

func TestABadRequestFailsOnlyItsOwnHost(t *testing.T) {
	ca := mt.NewCA()
	args := batch(t, ca, mt.NewCA(), 50)
	requests := args["requests"].(mt.Args)
	requests["stranger"] = requests["w0"]
	requests["w1"] = ansible.Pack(signer.Request{Proofs: map[string]signer.Proof{"node": {CSR: []byte("junk")}}})
	requests["w2"] = "not even base64"
	requests["w3"] = "" // A host that asked for nothing.

	reply := mt.Run(etcdsign.Module, args).OK(t)
	assert.False(t, reply.Changed)
	assert.Regexp(t, "^.* w2: .*\n.* stranger: .*\nw1: .*damaged.*$", reply.Warned())
	for _, host := range []string{"stranger", "w1", "w2"} {
		assert.Nil(t, leaf(t, reply, host))
	}
	serials := map[string]bool{}
	for i := 4; i < 50; i++ {
		cert := leaf(t, reply, fmt.Sprint("w", i))
		require.NoError(t, cert.CheckSignatureFrom(ca.Cert))
		assert.Equal(t, fmt.Sprint("etcd-node-w", i), cert.Subject.CommonName)
		serials[cert.SerialNumber.String()] = true
	}
	assert.Len(t, serials, 46)
}

func TestCheckModeSignsNothing(t *testing.T) {
	assert.Nil(t, leaf(t, mt.Run(etcdsign.Module, batch(t, mt.NewCA(), mt.NewCA(), 1).With(mt.Check)).OK(t), "w0"))
}

func TestAHostWithoutTheCAsKeyRefuses(t *testing.T) {
	args := batch(t, mt.NewCA(), mt.NewCA(), 1)
	mt.Write(t, filepath.Join(args["cert_dir"].(string), "ca-key.pem"), mt.NewCA().KeyPEM())
	mt.Run(etcdsign.Module, args).Refused(t, "ca_key_lost")
}

func TestABatchAboveTheLimitIsRefused(t *testing.T) {
	assert.Equal(t, "requests: more than the limit of 20000 entries", mt.Run(etcdsign.Module, batch(t, mt.NewCA(), mt.NewCA(), 20001)).Msg)
}

// A request comes from a worker, so nothing in it may fail the batch.
func FuzzRequest(f *testing.F) {
	args := batch(f, mt.NewCA(), mt.NewCA(), 1)
	seed, err := request(f, mt.NewCA()).MarshalText()
	require.NoError(f, err)
	decoded, err := base64.StdEncoding.AppendDecode(nil, seed)
	require.NoError(f, err)
	f.Add(decoded)
	f.Add([]byte(`{"Proofs": {"member": null}, "Recipient": ""}`))
	f.Fuzz(func(t *testing.T, sent []byte) {
		mt.Run(etcdsign.Module, args.With(mt.Args{"requests": mt.Args{"w0": sent}})).OK(t)
	})
}

// BenchmarkSign5000 runs the real binary with Kubespray's RSA-2048. Cores is CPU time over wall time.
func BenchmarkSign5000(b *testing.B) {
	newPair := func() mt.Pair {
		key, err := rsa.GenerateKey(rand.Reader, 2048)
		require.NoError(b, err)
		return mt.Pair{Key: key}.Renewed()
	}
	args, binary := batch(b, newPair(), newPair(), 5000), mt.Binary()
	var cpu, wall time.Duration
	var peak float64
	for b.Loop() {
		command, started := exec.Command(binary, "-"), time.Now()
		reply := mt.ExecCommand(command, etcdsign.Module, args).OK(b)
		wall, cpu = wall+time.Since(started), cpu+command.ProcessState.UserTime()+command.ProcessState.SystemTime()
		// The kernel counts the memory of this process too, up to the exec, so the figure is an upper bound.
		peak = max(peak, float64(command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6)
		require.Empty(b, reply.Warnings)
		require.NotNil(b, leaf(b, reply, "w4999"))
	}
	b.ReportMetric(cpu.Seconds()/wall.Seconds(), "cores")
	b.ReportMetric(peak, "peak-MB")
}
