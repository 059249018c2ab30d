package etcdtest

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Member is one etcd process and the files of its host.
type Member struct {
	Name           string
	Dir            string // holds etcd.env and the directories below
	EnvFile        string
	CertDir        string
	DataDir        string
	BinDir         string // has etcd and etcdctl
	ClientURL      string
	PeerURL        string
	RestartCommand string // for sh; it returns once the new process runs, not once it is healthy
	Learner        bool

	t   testing.TB
	env map[string]string
}

func (c *Cluster) newMember() *Member {
	name := fmt.Sprintf("e%d", len(c.Members)+1)
	dir := filepath.Join(c.Dir, name)
	m := &Member{
		Name:           name,
		Dir:            dir,
		EnvFile:        filepath.Join(dir, "etcd.env"),
		CertDir:        filepath.Join(dir, "ssl"),
		DataDir:        filepath.Join(dir, "data"),
		BinDir:         filepath.Join(dir, "bin"),
		ClientURL:      "https://" + freeAddress(c.t),
		PeerURL:        "https://" + freeAddress(c.t),
		RestartCommand: fmt.Sprintf("%q restart %q", memberScript(c.t), dir),
		t:              c.t,
		env:            map[string]string{},
	}
	must(c.t, os.MkdirAll(m.BinDir, 0o755))
	for _, program := range []string{"etcd", "etcdctl"} {
		must(c.t, os.Symlink(filepath.Join(tool(c.t, "etcd/"+c.options.Version), program), filepath.Join(m.BinDir, program)))
	}
	return m
}

// File is the path of a file in the member's certificate directory.
func (m *Member) File(name string) string { return filepath.Join(m.CertDir, name) }

// SetEnv changes settings in the env file. The process reads them when it next starts.
func (m *Member) SetEnv(settings map[string]string) {
	maps.Copy(m.env, settings)
	must(m.t, os.WriteFile(m.EnvFile, []byte(strings.Join(m.settings(""), "\n")+"\n"), 0o640))
}

// Start starts the member unless it is running, and does not wait for it to join.
func (m *Member) Start() { m.control("start") }

// Stop sends SIGTERM and waits for the process to end.
func (m *Member) Stop() { m.control("stop") }

// Kill sends SIGKILL and waits for the process to end.
func (m *Member) Kill() { m.control("kill") }

// Restart does what RestartCommand does.
func (m *Member) Restart() { m.control("restart") }

// PID is 0 when the member is not running.
func (m *Member) PID() int {
	pid, _ := strconv.Atoi(m.control("pid"))
	return pid
}

// Etcdctl runs etcdctl against this member as its admin. A flag such as --cacert=FILE overrides that.
func (m *Member) Etcdctl(args ...string) (string, error) {
	cmd := exec.Command(filepath.Join(m.BinDir, "etcdctl"))
	cmd.Env = []string{}
	for _, setting := range m.settings("ETCDCTL_") {
		name, value, _ := strings.Cut(strings.TrimPrefix(setting, "ETCDCTL_"), "=")
		flag := "--" + strings.ToLower(name)
		if !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, flag) }) {
			cmd.Args = append(cmd.Args, flag+"="+value)
		}
	}
	cmd.Args = append(cmd.Args, args...)
	return output(cmd)
}

// WaitHealthy waits until a voter reads through the quorum, or a learner answers.
func (m *Member) WaitHealthy() {
	m.t.Helper()
	question := "health"
	if m.Learner {
		question = "status"
	}
	eventually(m.t, m.Name+" to be healthy", func() error {
		if m.PID() == 0 {
			m.t.Fatalf("%s is not running; its log:\n%s", m.Name, m.Log())
		}
		_, err := m.Etcdctl("endpoint", question)
		return err
	})
}

// Log is what the member's processes have printed.
func (m *Member) Log() string {
	log, _ := os.ReadFile(filepath.Join(m.Dir, "etcd.log"))
	return string(log)
}

func (m *Member) control(action string) string {
	out, err := output(exec.Command(memberScript(m.t), action, m.Dir))
	must(m.t, err)
	return out
}

func (m *Member) settings(prefix string) []string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(m.env)) {
		if strings.HasPrefix(name, prefix) {
			lines = append(lines, name+"="+m.env[name])
		}
	}
	return lines
}
