// Package etcdtest runs real etcd clusters on loopback for tests, laid out as Kubespray lays
// them out. Each member has a directory of its own, which stands for its host.
package etcdtest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// Options describes a cluster. The zero value is three members of the default version.
type Options struct {
	Members int
	Version string            // "3.4" to "3.7"; by default $ETCD_MINOR, or else "3.5"
	Env     map[string]string // added to each member's env file
}

// Cluster is removed when its test ends.
type Cluster struct {
	Members []*Member // named e1, e2, ...
	Dir     string

	t       testing.TB
	options Options
}

// Start returns a healthy cluster with stock certificates.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	c := New(t, options)
	c.InstallStockCerts()
	c.Start()
	return c
}

// New lays a cluster out, with no certificates and nothing running.
func New(t testing.TB, options Options) *Cluster {
	t.Helper()
	options.Version = cmp.Or(options.Version, os.Getenv("ETCD_MINOR"), "3.5")
	c := &Cluster{Dir: t.TempDir(), t: t, options: options}
	c.guard()
	for range cmp.Or(options.Members, 3) {
		c.Members = append(c.Members, c.newMember())
	}
	for _, m := range c.Members {
		c.configure(m, "new")
	}
	return c
}

// Start starts every member that is not running, and waits for all to be healthy.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, m := range c.Members {
		m.Start()
	}
	c.WaitHealthy()
}

// WaitHealthy waits until every member is healthy.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	for _, m := range c.Members {
		m.WaitHealthy()
	}
}

// PIDs lists the members' processes, with 0 for one that is not running.
func (c *Cluster) PIDs() []int {
	var pids []int
	for _, m := range c.Members {
		pids = append(pids, m.PID())
	}
	return pids
}

// Leader waits for a running member to say that it leads.
func (c *Cluster) Leader() *Member {
	c.t.Helper()
	var leader *Member
	eventually(c.t, "a leader", func() error {
		i := slices.IndexFunc(c.Members, (*Member).leads)
		if i < 0 {
			return fmt.Errorf("none among the PIDs %v", c.PIDs())
		}
		leader = c.Members[i]
		return nil
	})
	return leader
}

// AddLearner adds a running learner to a cluster that has stock certificates.
func (c *Cluster) AddLearner() *Member {
	c.t.Helper()
	m := c.newMember()
	m.Learner = true
	// etcd refuses new members until the present ones have been connected for five seconds.
	eventually(c.t, "etcd to accept a learner", func() error {
		_, err := c.Members[0].Etcdctl("member", "add", m.Name, "--learner", "--peer-urls", m.PeerURL)
		return err
	})
	c.Members = append(c.Members, m)
	c.configure(m, "existing")
	c.installStockCerts([]*Member{m})
	m.Start()
	m.WaitHealthy()
	return m
}

func (m *Member) leads() bool {
	var answers []struct {
		Status struct {
			Leader uint64
			Header struct {
				ID uint64 `json:"member_id"`
			}
		}
	}
	if m.PID() == 0 {
		return false
	}
	out, err := m.Etcdctl("endpoint", "status", "--write-out=json")
	return err == nil && json.Unmarshal([]byte(out), &answers) == nil &&
		answers[0].Status.Leader == answers[0].Status.Header.ID
}

func (c *Cluster) configure(m *Member, state string) {
	var peers []string
	for _, peer := range c.Members {
		peers = append(peers, peer.Name+"="+peer.PeerURL)
	}
	m.SetEnv(map[string]string{
		"ETCD_NAME":                        m.Name,
		"ETCD_DATA_DIR":                    m.DataDir,
		"ETCD_LISTEN_CLIENT_URLS":          m.ClientURL,
		"ETCD_ADVERTISE_CLIENT_URLS":       m.ClientURL,
		"ETCD_LISTEN_PEER_URLS":            m.PeerURL,
		"ETCD_INITIAL_ADVERTISE_PEER_URLS": m.PeerURL,
		"ETCD_INITIAL_CLUSTER":             strings.Join(peers, ","),
		"ETCD_INITIAL_CLUSTER_STATE":       state,
		"ETCD_TRUSTED_CA_FILE":             m.File("ca.pem"),
		"ETCD_CERT_FILE":                   m.File("member-" + m.Name + ".pem"),
		"ETCD_KEY_FILE":                    m.File("member-" + m.Name + "-key.pem"),
		"ETCD_CLIENT_CERT_AUTH":            "true",
		"ETCD_PEER_TRUSTED_CA_FILE":        m.File("ca.pem"),
		"ETCD_PEER_CERT_FILE":              m.File("member-" + m.Name + ".pem"),
		"ETCD_PEER_KEY_FILE":               m.File("member-" + m.Name + "-key.pem"),
		"ETCD_PEER_CLIENT_CERT_AUTH":       "True",
		"ETCDCTL_ENDPOINTS":                m.ClientURL,
		"ETCDCTL_CACERT":                   m.File("ca.pem"),
		"ETCDCTL_CERT":                     m.File("admin-" + m.Name + ".pem"),
		"ETCDCTL_KEY":                      m.File("admin-" + m.Name + "-key.pem"),
	})
	m.SetEnv(c.options.Env)
}

// guard ends the members when the test ends, even if its process is killed.
func (c *Cluster) guard() {
	guard := exec.Command(memberScript(c.t), "guard", c.Dir)
	guard.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdin, err := guard.StdinPipe()
	must(c.t, err)
	must(c.t, guard.Start())
	c.t.Cleanup(func() {
		must(c.t, stdin.Close())
		must(c.t, guard.Wait())
	})
}
