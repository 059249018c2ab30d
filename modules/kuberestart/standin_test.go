package kuberestart_test

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
	"clustercerts/modules/kuberestart"
)

// TestMain lets this binary stand in for the programs of a control plane, when it is started under their names.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case kubeplan.Kubelet:
		time.Sleep(time.Hour)
	case kubeplan.APIServer:
		serveReadiness(kubelive.Flag(os.Args, "bind-address"), kubelive.Flag(os.Args, "secure-port"), kubelive.Flag(os.Args, "tls-cert-file"))
	default:
		mt.Main(m)
	}
}

// serveReadiness answers with the status that the test has written beside the certificate.
func serveReadiness(address, port, pair string) {
	panic(http.ListenAndServeTLS(net.JoinHostPort(address, port), pair, pair, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		text, _ := os.ReadFile(pair + ".status")
		if status, err := strconv.Atoi(string(text)); err == nil {
			w.WriteHeader(status)
		}
	})))
}

// controlPlane has a kubelet and an API server, which is started again whenever it ends.
type controlPlane struct {
	t            *testing.T
	dir, address string
}

func newCA(t *testing.T) pki.CA {
	ca, err := pki.NewCA("kubernetes", pki.KeySpec{Type: "ecdsa"}, time.Hour, time.Now())
	require.NoError(t, err)
	return ca
}

func newControlPlanes(t *testing.T, flags ...string) (first, second controlPlane) {
	ca, bin := newCA(t), t.TempDir()
	require.NoError(t, os.WriteFile(bin+"/systemctl", []byte("#!/bin/sh\necho active\n"), 0o700))
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	// 127.0.0.1 would be taken for this host, which is no peer of its own.
	return newControlPlane(t, ca, "127.0.0.2", flags), newControlPlane(t, ca, "127.0.0.3", flags)
}

func newControlPlane(t *testing.T, ca pki.CA, ip string, flags []string) controlPlane {
	free, err := net.Listen("tcp", ip+":0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	c := controlPlane{t: t, dir: t.TempDir(), address: free.Addr().String()}
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	require.NoError(t, err)
	identity := pki.Identity{Names: pki.Names{"kubernetes"}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}, Validity: time.Hour}
	cert, err := ca.Issue(identity, key.Public(), time.Now())
	require.NoError(t, err)
	encoded, err := pki.EncodeKey(key)
	require.NoError(t, err)
	c.write("ssl/ca.crt", pki.Certs{ca.Cert}.PEM())
	c.write("ssl/apiserver.pem", append(pki.Certs{cert}.PEM(), encoded...))
	c.write("manifests/kube-apiserver.yaml", nil)

	_, port, _ := net.SplitHostPort(c.address)
	c.supervise(kubeplan.Kubelet, "--kubeconfig="+c.dir+"/kubelet.conf")
	c.supervise(kubeplan.APIServer, append(flags, "--bind-address="+ip, "--secure-port="+port,
		"--tls-cert-file="+c.dir+"/ssl/apiserver.pem")...)
	require.NoError(t, kubelive.Await(time.Minute, c.component(kubeplan.APIServer).Ready))
	require.Eventually(t, func() bool { return c.pid(kubeplan.Kubelet) != 0 }, time.Minute, 10*time.Millisecond)
	return c
}

func (c controlPlane) supervise(name string, args ...string) {
	self, err := os.Executable()
	require.NoError(c.t, err)
	program, ended := filepath.Join(c.dir, name), make(chan struct{})
	require.NoError(c.t, os.Symlink(self, program))
	go func() {
		defer close(ended)
		for c.t.Context().Err() == nil {
			command := exec.CommandContext(c.t.Context(), program, args...)
			command.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
			_ = command.Run()
		}
	}()
	c.t.Cleanup(func() { <-ended })
}

func (c controlPlane) write(name string, data []byte) {
	path := filepath.Join(c.dir, name)
	require.NoError(c.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(c.t, os.WriteFile(path, data, 0o600))
}

func (c controlPlane) answers(status int) {
	c.write("ssl/apiserver.pem.status", fmt.Append(nil, status))
}

func (c controlPlane) component(name string) kubelive.Component {
	return kubelive.Component{Name: name, Paths: inventory.NewKubePaths(c.dir, "")}
}

func (c controlPlane) pid(name string) int {
	process, _ := c.component(name).Find()
	return process.PID
}

// stale gives the API server a file that it has not loaded, and returns the task that would restart it.
func (c controlPlane) stale(peer controlPlane) mt.Args {
	process, _ := c.component(kubeplan.APIServer).Find()
	require.Eventually(c.t, func() bool {
		c.write("changed.pem", nil)
		info, err := os.Stat(c.dir + "/changed.pem")
		return err == nil && state.ChangedSince(info.ModTime(), process.Started.Add(100*time.Millisecond))
	}, time.Minute, 50*time.Millisecond)
	return mt.Args{"component": kubeplan.APIServer, "kube_config_dir": c.dir, "files": c.dir + "/changed.pem", "peers": peer.address}
}

func restart(args ...mt.Args) mt.Reply { return mt.Run(kuberestart.Module, mt.Args{}.With(args...)) }
