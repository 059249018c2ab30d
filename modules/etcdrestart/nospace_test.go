package etcdrestart_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
)

var serial = mt.Args{"serial": true, "snapshot": false}

// startFull returns a cluster under a NOSPACE alarm, which grants no lease.
func startFull(t *testing.T) cluster {
	t.Helper()
	c := start(t, etcdtest.Options{Env: map[string]string{"ETCD_QUOTA_BACKEND_BYTES": "100000"}})
	leader := c.Leader()
	require.Eventually(t, func() bool {
		_, _ = leader.Etcdctl("put", "key", strings.Repeat("x", 100000))
		alarms, _ := leader.Etcdctl("alarm", "list")
		return strings.Contains(alarms, "NOSPACE")
	}, 2*time.Minute, 100*time.Millisecond)
	return c
}

func TestUnderANoSpaceAlarmRestartsAreExclusiveOrRefused(t *testing.T) {
	t.Parallel()
	c := startFull(t)
	leader, m := c.Leader(), c.followers()[0]

	t.Run("a parallel roll is refused", func(t *testing.T) {
		c.addCA()
		assert.Contains(t, c.run(m).Refused(t, "lock_unavailable").Msg, "serial=true")
		assert.Empty(t, c.restarts())
	})
	t.Run("two runs at once take turns", func(t *testing.T) {
		added := c.addCA()
		var runs sync.WaitGroup
		for _, m := range c.followers() {
			// Without a lock, both would pass the gate before either stops. mkdir fails while the other has its turn.
			command := fmt.Sprintf("mkdir %[1]q && sleep 3 && { %[2]s; } && rmdir %[1]q", c.Dir+"/turn", c.args(m)["restart_command"])
			runs.Go(func() {
				reply := c.run(m, serial, mt.Args{"restart_command": command})
				assert.False(t, reply.Failed, reply.Msg)
				assert.Contains(t, reply.Warned(), "without the lock")
			})
		}
		runs.Wait()
		assert.Len(t, c.restarts(), 2)
		assert.NotContains(t, strings.Join(c.restarts(), " "), "without")
		requireTrust(t, m, added, true)
		assert.Empty(t, etcdctl(t, leader, "role", "list"))
	})
	t.Run("the role of a killed run is waited for, then removed", func(t *testing.T) {
		c.addCA()
		etcdctl(t, leader, "role", "add", "clustercerts-restart-KILLED-1")
		assert.Contains(t, c.run(m, serial, mt.Args{"timeout": 1}).Refused(t, "lock_unavailable").Msg, "holds the lock")
		assert.True(t, c.run(m, serial).OK(t).Restarted)
		assert.Empty(t, etcdctl(t, leader, "role", "list"))
	})
	t.Run("under RBAC no role can be added, and the hint works", func(t *testing.T) {
		added, before := c.addCA(), len(c.restarts())
		etcdctl(t, leader, "user", "add", "root", "--no-password")
		etcdctl(t, leader, "auth", "enable")
		assert.Regexp(t, "(?s)space exceeded.*NOSPACE.*allow_outage", c.run(m, serial).Refused(t, "lock_unavailable").Msg)
		assert.Len(t, c.restarts(), before)
		c.run(m, serial, outage).OK(t)
		requireTrust(t, m, added, true)
	})
}

func TestARunThatGetsTheLeaseWaitsForOneThatBeganUnderTheAlarm(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 1})
	m := c.Members[0]
	c.addCA()
	etcdctl(t, m, "role", "add", "clustercerts-restart-OTHER-1")
	c.run(m, quick, mt.Args{"timeout": 1}).Refused(t, "lock_unavailable")
	assert.Empty(t, c.restarts())
	assert.NotContains(t, etcdctl(t, m, "lease", "list"), rollLock)
}
