package etcdrestart_test

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdcert"
	"clustercerts/modules/etcdrestart"
)

func TestMain(m *testing.M) { mt.Main(m) }

var (
	versions = []string{"3.4", "3.5", "3.6", "3.7"}
	outage   = mt.Args{"allow_outage": true}
)

// cluster is real etcd on certificates from etcd_cert.
type cluster struct {
	*etcdtest.Cluster
	t  *testing.T
	ca mt.Pair
}

func start(t *testing.T, options etcdtest.Options) cluster {
	t.Helper()
	env := map[string]string{"ETCD_ELECTION_TIMEOUT": "100", "ETCD_HEARTBEAT_INTERVAL": "20"}
	if options.Members != 1 {
		// Kubespray's timings, with which a busy machine causes no election either.
		env = map[string]string{"ETCD_ELECTION_TIMEOUT": "5000", "ETCD_HEARTBEAT_INTERVAL": "250"}
	}
	maps.Copy(env, options.Env)
	options.Env = env
	c := cluster{Cluster: etcdtest.New(t, options), t: t, ca: mt.NewCA()}
	c.ca.Save(t, filepath.Join(c.Dir, "stock"), "ca")
	for _, m := range c.Members {
		c.ca.Save(t, m.CertDir, "ca")
		c.issue(m, nil).OK(t)
	}
	c.Start()
	return c
}

func onEveryVersion(t *testing.T, test func(t *testing.T, version string)) {
	t.Parallel()
	for _, version := range versions {
		t.Run(version, func(t *testing.T) {
			if testing.Short() && version != cmp.Or(os.Getenv("ETCD_MINOR"), "3.5") {
				t.Skip("NOT RUN: make test-all runs every version")
			}
			t.Parallel()
			test(t, version)
		})
	}
}

func (c cluster) issue(m *etcdtest.Member, more mt.Args) mt.Reply {
	return mt.Run(etcdcert.Module, mt.Args{
		"host": m.Name, "cert_dir": m.CertDir, "env_file": m.EnvFile, "key_type": "ecdsa", "owner": os.Getuid(), "group": os.Getgid(),
	}.With(more))
}

// trust writes a member's ca.pem.
func (c cluster) trust(m *etcdtest.Member, cas ...mt.Pair) {
	var bundle []byte
	for _, ca := range cas {
		bundle = append(bundle, ca.PEM()...)
	}
	mt.Write(c.t, m.File("ca.pem"), bundle)
}

// addCA makes every member drift.
func (c cluster) addCA() mt.Pair {
	added := mt.NewCA()
	for _, m := range c.Members {
		c.trust(m, c.ca, added)
	}
	return added
}

// script is the member's restart command with another action of member.sh.
func script(m *etcdtest.Member, action string) string {
	return strings.Replace(m.RestartCommand, " restart ", " "+action+" ", 1)
}

// args has the restart command log the member's name, and any member that is down at that moment.
func (c cluster) args(m *etcdtest.Member) mt.Args {
	command := "down="
	for _, other := range c.Members {
		command += fmt.Sprintf(`; [ "$(%s)" ] || down="$down-without-%s"`, script(other, "pid"), other.Name)
	}
	return mt.Args{
		"env_file": m.EnvFile, "backup_prefix": filepath.Join(m.Dir, "backups"), "etcdctl": filepath.Join(m.BinDir, "etcdctl"),
		"restart_command": fmt.Sprintf(`%s; echo "%s$down" >>%q; %s`, command, m.Name, filepath.Join(c.Dir, "restarts"), m.RestartCommand),
	}
}

func (c cluster) restarts() []string {
	log, _ := os.ReadFile(filepath.Join(c.Dir, "restarts"))
	return strings.Fields(string(log))
}

func (c cluster) run(m *etcdtest.Member, more ...mt.Args) mt.Reply {
	return mt.Exec(etcdrestart.Module, c.args(m).With(more...))
}

// runAll is a plain task: every member at once.
func (c cluster) runAll(members []*etcdtest.Member, more ...mt.Args) []mt.Reply {
	replies := make([]mt.Reply, len(members))
	mt.Binary()
	var all sync.WaitGroup
	for i, m := range members {
		all.Go(func() { replies[i] = c.run(m, more...) })
	}
	all.Wait()
	return replies
}

// refuses checks a refusal, its prediction, and that nothing was restarted.
func (c cluster) refuses(t *testing.T, m *etcdtest.Member, code string, more ...mt.Args) mt.Reply {
	t.Helper()
	pids := c.PIDs()
	var predicted mt.Reply
	var check sync.WaitGroup
	check.Go(func() { predicted = c.run(m, mt.Check.With(more...)) })
	reply := c.run(m, more...)
	check.Wait()
	require.Equal(t, pids, c.PIDs())
	require.False(t, reply.Refused(t, code).Changed)
	predicted.Refused(t, code)
	return reply
}

func (c cluster) followers() []*etcdtest.Member {
	leader := c.Leader()
	return slices.DeleteFunc(slices.Clone(c.Members), func(m *etcdtest.Member) bool { return m == leader })
}

func (c cluster) names() []string {
	var names []string
	for _, m := range c.Members {
		names = append(names, m.Name)
	}
	return names
}

// accepts has openssl ask one port whether it takes the pair as a client.
func accepts(t *testing.T, url string, client mt.Pair) bool {
	dir := t.TempDir()
	client.Save(t, dir, "client")
	return strings.Contains(mt.Shell(t, dir, `printf 'GET /version HTTP/1.0\r\n\r\n' |
		openssl s_client -quiet -cert client.pem -key client-key.pem -connect `+strings.TrimPrefix(url, "https://")+` || true`), "200 OK")
}

func requireTrust(t *testing.T, m *etcdtest.Member, ca mt.Pair, trusted bool) {
	t.Helper()
	for _, url := range []string{m.ClientURL, m.PeerURL} {
		require.Equal(t, trusted, accepts(t, url, ca.Leaf("member-x")), url)
	}
}

func etcdctl(t *testing.T, m *etcdtest.Member, args ...string) string {
	t.Helper()
	output, err := m.Etcdctl(append([]string{"--command-timeout=60s", "--dial-timeout=60s"}, args...)...)
	require.NoError(t, err)
	return output
}

func named(name string) mt.Edit { return func(c *x509.Certificate) { c.Subject.CommonName = name } }
