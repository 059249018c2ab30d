package etcdtest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	startDir, _ = os.Getwd() // taken before any test can change it
	tools       sync.Map
)

func projectFile(t testing.TB, name string) string {
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return filepath.Join(dir, name)
		}
	}
	t.Fatalf("no go.mod above %s", startDir)
	return ""
}

func memberScript(t testing.TB) string { return projectFile(t, "test/etcd/member.sh") }

// tool returns the directory of a pinned tool, which is fetched on first use.
func tool(t testing.TB, name string) string {
	if dir, ok := tools.Load(name); ok {
		return dir.(string)
	}
	dir, err := output(exec.Command(projectFile(t, "scripts/tool.sh"), name))
	must(t, err)
	tools.Store(name, dir)
	return dir
}

// freeAddress stays below the ephemeral ports: an outgoing connection could take one of those while a member restarts.
func freeAddress(t testing.TB) string {
	for {
		if address := fmt.Sprintf("127.0.0.1:%d", 10000+rand.IntN(22000)); reserve(t, address) {
			return address
		}
	}
}

// reserve keeps a TCP address from other tests, in any process, by holding its UDP twin until this test ends.
// Nothing listens on the TCP address while its member is stopped.
func reserve(t testing.TB, address string) bool {
	twin, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	t.Cleanup(func() { _ = twin.Close() })
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func eventually(t testing.TB, what string, try func() error) {
	t.Helper()
	deadline := time.Now().Add(90 * time.Second)
	for err := try(); err != nil; err = try() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s: %v", what, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
