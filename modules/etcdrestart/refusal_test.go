package etcdrestart_test

import (
	"crypto/x509"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
)

func TestNoRestartCostsQuorum(t *testing.T) {
	t.Parallel()
	const atRisk = "quorum_at_risk"

	t.Run("one of three is down", func(t *testing.T) {
		t.Parallel()
		c := start(t, etcdtest.Options{})
		m, down := c.followers()[0], c.followers()[1]
		c.addCA()
		down.Kill()
		assert.Regexp(t, down.Name+" is unreachable.*1 of 3 members would remain", c.refuses(t, m, atRisk).Msg)
		c.refuses(t, m, atRisk, mt.Args{"serial": true})

		stopped := c.run(down).OK(t)
		assert.Equal(t, "not_running", stopped.State)
		assert.False(t, stopped.Changed)
		assert.Zero(t, down.PID(), "a stopped member is not started")

		assert.True(t, c.run(m, quick).OK(t).Restarted)
	})
	t.Run("two of three are down", func(t *testing.T) {
		t.Parallel()
		c := start(t, etcdtest.Options{})
		c.addCA()
		c.Members[1].Kill()
		c.Members[2].Kill()
		c.refuses(t, c.Members[0], atRisk)
	})
	t.Run("one of five is down, then two", func(t *testing.T) {
		t.Parallel()
		c := start(t, etcdtest.Options{Members: 5})
		followers := c.followers()
		c.addCA()
		followers[0].Kill()
		assert.True(t, c.run(followers[1]).OK(t).Restarted)
		followers[1].Kill()
		c.refuses(t, followers[2], atRisk)
	})
	t.Run("a learner does not stand in for a voter", func(t *testing.T) {
		t.Parallel()
		c := start(t, etcdtest.Options{})
		followers := c.followers()
		learner := c.AddLearner()
		c.addCA()
		assert.True(t, c.run(learner).OK(t).Restarted)
		followers[0].Kill()
		c.refuses(t, followers[1], atRisk)
	})
	for name, size := range map[string]int{"one member": 1, "two members": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t, etcdtest.Options{Members: size})
			added := c.addCA()
			assert.Contains(t, c.refuses(t, c.Members[0], atRisk).Msg, "etcd_certs_allow_outage")
			for i, reply := range c.runAll(c.Members, quick) {
				reply.OK(t)
				requireTrust(t, c.Members[i], added, true)
			}
			assert.ElementsMatch(t, c.names(), c.restarts())
		})
	}
}

func TestAHungMember(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	m, hung := c.followers()[0], c.followers()[1]
	c.trust(m, c.ca, mt.NewCA())
	require.NoError(t, syscall.Kill(hung.PID(), syscall.SIGSTOP))
	pids := c.PIDs()

	replies := c.runAll([]*etcdtest.Member{m, hung})
	assert.Contains(t, replies[0].Refused(t, "quorum_at_risk").Msg, hung.Name+" is unreachable")
	assert.Contains(t, replies[1].Refused(t, "drift_unknown").Msg, "cannot tell")
	assert.Equal(t, pids, c.PIDs())
}

func TestFilesThatWouldNotWorkAreRefusedBeforeTheRestart(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{})
	m, added := c.Members[0], mt.NewCA()
	c.trust(m, c.ca, added)
	member := func(ca mt.Pair, edits ...mt.Edit) func() {
		return func() { ca.Leaf("member-e1", edits...).Save(t, m.CertDir, "member-e1") }
	}
	shell := func(script string) func() { return func() { mt.Shell(t, m.CertDir, script) } }
	mt.Shell(t, m.Dir, "cp -a ssl good")

	for _, test := range []struct {
		name   string
		damage func()
		code   string
		names  string
	}{
		{"a key inside ca.pem", shell("cat ca-key.pem >>ca.pem"), "would_not_start", "ca.pem"},
		{"an empty ca.pem", shell(": >ca.pem"), "would_not_start", "ca.pem"},
		{"no ca.pem", shell("rm ca.pem"), "would_not_start", "ca.pem"},
		{"a key that does not fit", shell("cp admin-e1-key.pem member-e1-key.pem"), "would_not_start", "member-e1-key.pem"},
		{"no certificate", shell("rm member-e1.pem"), "would_not_start", "member-e1.pem"},
		{"an expired leaf", member(c.ca, mt.Valid(-2*mt.Day, -mt.Day)), "would_not_rejoin", "member-e1.pem"},
		{"a leaf without clientAuth", member(c.ca, func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[1:] }),
			"would_not_rejoin", "member-e1.pem"},
		{"a leaf without the peer address", member(c.ca, func(c *x509.Certificate) { c.IPAddresses = nil }), "would_not_rejoin", "127.0.0.1"},
		{"a leaf from a CA that the peers have not loaded", member(added), "would_not_rejoin", "could not rejoin: e"},
		{"a ca.pem without the leaf's CA", func() { c.trust(m, added) }, "would_not_rejoin", "ca.pem"},
		{"a new CA and leaf together", func() { c.trust(m, added); member(added)() }, "would_not_rejoin", "could not rejoin: e"},
	} {
		t.Run(test.name, func(t *testing.T) {
			defer mt.Shell(t, m.Dir, "cp -a good/. ssl")
			test.damage()
			assert.Contains(t, c.refuses(t, m, test.code, outage, mt.Args{"timeout": 30}).Msg, test.names)
		})
	}

	t.Run("a ca.pem that drops the CA of a client in use", func(t *testing.T) {
		c.run(m, quick).OK(t)
		added.Leaf("node-cp").Save(t, m.CertDir, "node-cp")
		c.trust(m, c.ca)
		assert.Contains(t, c.refuses(t, m, "would_lose_client").Msg, m.File("node-cp.pem"))
		require.NoError(t, os.Remove(m.File("node-cp-key.pem")))
		mt.NewCA(named("long gone")).Leaf("node-old").Save(t, m.CertDir, "node-old")
		assert.True(t, c.run(m, quick).OK(t).Restarted, "a client that is already rejected is no reason to refuse")
	})
}
