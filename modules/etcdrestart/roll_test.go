package etcdrestart_test

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdrestart"
)

// rollLock is the lock's lease, as etcdctl prints it.
const rollLock = "636c757363657201"

func TestRollOfAllMembersAtOnceLosesNoWrite(t *testing.T) {
	onEveryVersion(t, func(t *testing.T, version string) {
		for _, size := range []int{3, 5} {
			t.Run(fmt.Sprint(size, " members"), func(t *testing.T) {
				c := start(t, etcdtest.Options{Members: size, Version: version})
				leader, added := c.Leader(), c.addCA()
				var replies []mt.Reply
				writes := c.UnderWrites(func() { replies = c.runAll(c.Members) })
				t.Logf("etcd %s, %d members: %d writes acknowledged, longest gap %.2f s", version, size, writes.Acknowledged, writes.LongestGap)

				var snapshots []string
				for _, reply := range replies {
					assert.True(t, reply.OK(t).Changed)
					assert.Empty(t, reply.Warnings)
					if reply.Snapshot != "" {
						snapshots = append(snapshots, reply.Snapshot)
					}
				}
				assert.Positive(t, writes.Acknowledged)
				assert.Zero(t, writes.Lost)
				assert.False(t, writes.QuorumLost)
				require.ElementsMatch(t, c.names(), c.restarts(), "each restarts once, while all others run")
				assert.Equal(t, leader.Name, c.restarts()[size-1], "the leader goes last")
				require.Len(t, snapshots, 1)
				assert.Equal(t, "700\n600", mt.Shell(t, filepath.Dir(snapshots[0]), "stat -c %a . *"))
				assert.NotContains(t, etcdctl(t, leader, "lease", "list"), rollLock)

				pids := c.PIDs()
				for i, reply := range c.runAll(c.Members) {
					assert.Equal(t, "current", reply.OK(t).State)
					assert.True(t, accepts(t, c.Members[i].ClientURL, added.Leaf("node-x")))
				}
				assert.Equal(t, pids, c.PIDs())
			})
		}
	})
}

func TestTheWriteCheckerFailsARollThatRestartsMembersTogether(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	followers := c.followers()
	c.addCA()
	together := script(followers[0], "stop") + "; " + followers[1].RestartCommand + "; " + script(followers[0], "start")
	writes := c.UnderWrites(func() { c.run(followers[0], mt.Args{"restart_command": together}).OK(t) })
	assert.True(t, writes.QuorumLost)
}

func TestRollWithRBACOnAndTheGatewayOff(t *testing.T) {
	onEveryVersion(t, func(t *testing.T, version string) {
		env := map[string]string{"ETCD_ENABLE_GRPC_GATEWAY": "false", "ETCD_BCRYPT_COST": "4"}
		c := start(t, etcdtest.Options{Version: version, Env: env})
		leader := c.Leader()
		etcdctl(t, leader, "user", "add", "root", "--no-password")
		etcdctl(t, leader, "auth", "enable")
		_, err := leader.Etcdctl("put", "key", "value")
		require.Error(t, err, "no certificate of ours names a user")
		c.addCA()

		for _, reply := range c.runAll(c.Members) {
			assert.True(t, reply.OK(t).Changed)
			assert.NotContains(t, reply.Warned(), "without the lock")
		}
		require.ElementsMatch(t, c.names(), c.restarts())
		assert.Equal(t, leader.Name, c.restarts()[2])
	})
}

func TestTwoPlaybooksAtOnceRestartEachMemberOnce(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	c.addCA()
	var playbooks sync.WaitGroup
	backwards := slices.Clone(c.Members)
	slices.Reverse(backwards)
	for _, members := range [][]*etcdtest.Member{c.Members, backwards} {
		playbooks.Go(func() {
			for _, m := range members {
				reply := c.run(m, mt.Args{"serial": true, "snapshot": false})
				assert.False(t, reply.Failed, reply.Msg)
			}
		})
	}
	playbooks.Wait()
	assert.ElementsMatch(t, c.names(), c.restarts())
}

// Five members would still have quorum for the next restart, so only the failure itself can stop the roll.
func TestAMemberThatDoesNotComeBackStopsAParallelRoll(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 5})
	c.addCA()
	for _, m := range c.Members {
		m.SetEnv(map[string]string{"ETCD_SNAPSHOT_COUNT": "not-a-number"})
	}
	restarted := 0
	for _, reply := range c.runAll(c.Members, mt.Args{"timeout": 10, "snapshot": false}) {
		if reply.Refused(t, "restart_failed").Changed {
			restarted++
			assert.Contains(t, reply.Msg, "did not come back")
		}
	}
	assert.Equal(t, 1, restarted)
	assert.Len(t, c.restarts(), 1)
}

func TestAFailedRestartShowsTheEndOfTheJournal(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 1})
	m, bin := c.Members[0], t.TempDir()
	c.addCA()
	mt.Shell(t, bin, `printf '#!/bin/sh\necho "$*" >>"$0.log"; [ "$1" != restart ]\n' >systemctl
		printf '#!/bin/sh\necho "recognized and used environment variable X=secret"; echo "last words for $*"\n' >journalctl
		echo 'for frame in 1 2 3 4 5 6 7 8 9; do echo "main.apply(0x1)"; echo "	server@v3/server.go:985 +0x57"; done' >>journalctl
		chmod +x *`)
	args := c.args(m).With(quick, mt.Args{"restart_command": nil})
	reply := mt.Exec(etcdrestart.Module, args, "PATH="+bin).Refused(t, "restart_failed")
	assert.Regexp(t, "last words for .*--unit etcd", reply.Msg)
	assert.NotContains(t, reply.Raw, "secret")
	assert.NotContains(t, reply.Msg, "server.go")
	assert.Equal(t, "reset-failed -- etcd\nrestart -- etcd\n", string(mt.Read(t, filepath.Join(bin, "systemctl.log"))))
}

func TestTheLockIsHeldUntilTheMemberHasCaughtUp(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	c.addCA()
	leader, m := c.Leader(), c.followers()[0]
	// This command returns while the member is down, as `docker restart` may.
	var reply mt.Reply
	var task sync.WaitGroup
	task.Go(func() { reply = c.run(m, mt.Args{"restart_command": script(m, "stop"), "snapshot": false}) })
	require.Eventually(t, func() bool { return m.PID() == 0 }, 2*time.Minute, 100*time.Millisecond)
	etcdctl(t, leader, "put", "missed", "while down")
	assert.Contains(t, etcdctl(t, leader, "lease", "list"), rollLock)
	m.Start()
	task.Wait()
	reply.OK(t)
	assert.Contains(t, etcdctl(t, m, "get", "missed", "--consistency=s"), "while down")
	assert.NotContains(t, etcdctl(t, leader, "lease", "list"), rollLock)
}

func TestALockThatIsLostDuringTheSnapshotStopsTheRestart(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	c.addCA()
	m := c.followers()[0]
	revoker := filepath.Join(t.TempDir(), "etcdctl")
	mt.Write(t, revoker, fmt.Appendf(nil, "#!/bin/sh\nexec %q \"$1\" \"$2\" \"$3\" \"$4\" lease revoke %s\n",
		filepath.Join(m.BinDir, "etcdctl"), rollLock))
	mt.Shell(t, filepath.Dir(revoker), "cp etcdctl run; chmod +x run")
	c.run(m, mt.Args{"etcdctl": filepath.Join(filepath.Dir(revoker), "run")}).Refused(t, "lock_unavailable")
	assert.Empty(t, c.restarts())
}

func TestSnapshots(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 1})
	m := c.Members[0]
	dir := filepath.Join(m.Dir, "backups", "clustercerts-snapshots")

	t.Run("one that fails is a warning, and the next member tries again", func(t *testing.T) {
		added := c.addCA()
		reply := c.run(m, outage, mt.Args{"etcdctl": "/bin/false"}).OK(t)
		assert.True(t, reply.Restarted)
		assert.Contains(t, reply.Warned(), "no snapshot")
		c.trust(m, c.ca, added)
		assert.NotEmpty(t, c.run(m, outage, mt.Args{"restart": "change"}).OK(t).Snapshot)
	})
	t.Run("only our own old ones are pruned", func(t *testing.T) {
		mt.Shell(t, dir, "rm *; touch etcd@2001.db etcd@2002.db etcd@2003.db etcd@2004.db.part etcd-events@2001.db mine.db")
		c.addCA()
		reply := c.run(m, outage).OK(t)
		assert.ElementsMatch(t, []string{"etcd-events@2001.db", "etcd@2002.db", "etcd@2003.db", filepath.Base(reply.Snapshot), "mine.db"},
			mt.Files(t, dir))
	})
	t.Run("a proxy and etcdctl's variables in the environment are ignored", func(t *testing.T) {
		proxy, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer proxy.Close()
		var used atomic.Bool
		go func() {
			_, err := proxy.Accept()
			used.Store(err == nil)
		}()
		// Go never sends loopback through a proxy, so what etcdctl inherits is checked too.
		bin := t.TempDir()
		mt.Shell(t, bin, fmt.Sprintf(`printf '#!/bin/sh\nexport -p >"$0.env"; exec %q "$@"\n' >etcdctl; chmod +x etcdctl`,
			filepath.Join(m.BinDir, "etcdctl")))
		c.addCA()
		url := "http://" + proxy.Addr().String()
		reply := mt.Exec(etcdrestart.Module, c.args(m).With(outage, mt.Args{"etcdctl": filepath.Join(bin, "etcdctl")}),
			"HTTPS_PROXY="+url, "https_proxy="+url, "NO_PROXY=", "no_proxy=", "ETCDCTL_ENDPOINTS="+url).OK(t)
		assert.NotEmpty(t, reply.Snapshot, reply.Warned())
		assert.NotContains(t, string(mt.Read(t, filepath.Join(bin, "etcdctl.env"))), url)
		assert.False(t, used.Load())
	})
}

func TestAMemberWithOpenWatchesIsWaitedFor(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	m := c.followers()[0]
	watch := exec.CommandContext(t.Context(), filepath.Join(m.BinDir, "etcdctl"), "watch", "key", "--rev=1")
	for line := range strings.Lines(string(mt.Read(t, m.EnvFile))) {
		if strings.HasPrefix(line, "ETCDCTL_") {
			watch.Env = append(watch.Env, strings.TrimSpace(line))
		}
	}
	events, err := watch.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, watch.Start())
	t.Cleanup(func() { _ = watch.Wait() })
	etcdctl(t, m, "put", "key", "value")
	require.True(t, bufio.NewScanner(events).Scan())

	added, pid := c.addCA(), m.PID()
	// In the background, so that the module sees the old process linger.
	reply := c.run(m, mt.Args{"restart_command": m.RestartCommand + " &", "snapshot": false}).OK(t)
	assert.NotEqual(t, pid, reply.PIDAfter)
	requireTrust(t, m, added, true)
}

func TestCheckModeAndNeverLeaveNothing(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	c.addCA()
	m, pids := c.Members[0], c.PIDs()
	leaseGrants := func() (total string) {
		for _, m := range c.Members {
			total += mt.Shell(t, m.CertDir, fmt.Sprintf(`printf 'GET /metrics HTTP/1.0\r\n\r\n' |
				openssl s_client -quiet -cert admin-%[1]s.pem -key admin-%[1]s-key.pem -connect %[2]s | grep ^etcd_debugging_lease_granted_total`,
				m.Name, strings.TrimPrefix(m.ClientURL, "https://")))
		}
		return total
	}
	files, grants := mt.Tree(t, m.CertDir), leaseGrants()

	checked := c.run(m, mt.Check, mt.Diff).OK(t)
	assert.True(t, checked.Changed)
	assert.Contains(t, checked.Diff[0].Before, "ca_not_loaded")
	never := c.run(m, mt.Args{"restart": "never"}).OK(t)
	assert.Equal(t, "drifted", never.State)
	assert.False(t, never.Changed)
	assert.Contains(t, never.Warned(), "is not restarted")

	assert.Equal(t, pids, c.PIDs())
	assert.Equal(t, files, mt.Tree(t, m.CertDir))
	assert.Equal(t, grants, leaseGrants(), "not even a lock is taken")
	_, err := os.Stat(filepath.Join(m.Dir, "backups"))
	assert.ErrorIs(t, err, os.ErrNotExist)
}
