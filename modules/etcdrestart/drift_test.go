package etcdrestart_test

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/etcdtest"
	mt "clustercerts/internal/moduletest"
	"clustercerts/modules/etcdrestart"
)

var quick = mt.Args{"allow_outage": true, "snapshot": false}

// restartsOnce checks the prediction, the restart, and that the next run finds nothing.
func (c cluster) restartsOnce(t *testing.T, m *etcdtest.Member, more mt.Args, codes ...string) mt.Reply {
	t.Helper()
	pid := m.PID()
	predicted := c.run(m, quick, more, mt.Check).OK(t)
	require.Equal(t, pid, m.PID())
	reply := c.run(m, quick, more).OK(t)
	require.True(t, reply.Changed && predicted.Changed, reply.Raw)
	assert.ElementsMatch(t, codes, reply.Codes(), reply.Raw)
	assert.Equal(t, predicted.Reasons, reply.Reasons)
	assert.NotEqual(t, pid, m.PID())
	assert.Equal(t, m.PID(), reply.PIDAfter)
	c.isCurrent(t, m, more)
	return reply
}

func (c cluster) isCurrent(t *testing.T, m *etcdtest.Member, more mt.Args) mt.Reply {
	t.Helper()
	pid := m.PID()
	reply := c.run(m, quick, more).OK(t)
	require.Equal(t, "current", reply.State, reply.Raw)
	require.False(t, reply.Changed)
	require.Equal(t, pid, m.PID())
	return reply
}

func TestAfterARunEtcdTrustsWhatIsOnDisk(t *testing.T) {
	onEveryVersion(t, func(t *testing.T, version string) {
		const notLoaded, stillLoaded = "ca_not_loaded", "ca_still_loaded"
		c := start(t, etcdtest.Options{Members: 1, Version: version})
		m, second, third := c.Members[0], mt.NewCA(), mt.NewCA()

		t.Run("a CA is added", func(t *testing.T) {
			c.trust(m, c.ca, second)
			requireTrust(t, m, second, false)
			c.restartsOnce(t, m, nil, notLoaded, notLoaded)
			requireTrust(t, m, second, true)
		})
		t.Run("the file is reordered, with a repeat", func(t *testing.T) {
			c.trust(m, second, c.ca, second)
			c.isCurrent(t, m, nil)
		})
		t.Run("a CA is swapped for one of the same name, and the file keeps an old date", func(t *testing.T) {
			c.trust(m, c.ca, third)
			require.NoError(t, os.Chtimes(m.File("ca.pem"), time.Time{}, time.Now().Add(-time.Hour)))
			c.restartsOnce(t, m, nil, notLoaded, notLoaded, stillLoaded, stillLoaded)
			requireTrust(t, m, second, false)
		})
		t.Run("a CA is removed", func(t *testing.T) {
			c.trust(m, c.ca)
			requireTrust(t, m, third, true)
			c.restartsOnce(t, m, nil, stillLoaded, stillLoaded)
			requireTrust(t, m, third, false)
		})
		t.Run("an expired CA is added in front", func(t *testing.T) {
			expired := mt.NewCA(mt.Valid(-2*mt.Day, -mt.Day))
			c.trust(m, expired, c.ca)
			reply := c.restartsOnce(t, m, nil, notLoaded, notLoaded)
			fingerprint := mt.Shell(t, m.CertDir, "openssl x509 -in ca.pem -noout -fingerprint -sha256 | cut -d= -f2 | cut -c1-23")
			assert.Contains(t, reply.Reasons[0].Message, fingerprint)
		})
		t.Run("the expired CA is removed", func(t *testing.T) {
			c.trust(m, c.ca)
			c.restartsOnce(t, m, nil, stillLoaded, stillLoaded)
		})
		t.Run("the CA is renewed with the same key", func(t *testing.T) {
			c.trust(m, c.ca.Renewed(mt.Valid(-mt.Day, 7000*mt.Day)))
			c.restartsOnce(t, m, nil, notLoaded, notLoaded, stillLoaded, stillLoaded)
		})
	})
}

func TestEtcdOnOurLeaves(t *testing.T) {
	onEveryVersion(t, func(t *testing.T, version string) {
		c := start(t, etcdtest.Options{Members: 1, Version: version})
		m := c.Members[0]

		t.Run("a renewal is served at once, with no failed handshake and no restart", func(t *testing.T) {
			admin := mt.Load(t, m.CertDir, "member-e1")
			pair := tls.Certificate{Certificate: [][]byte{admin.Cert.Raw}, PrivateKey: admin.Key}
			config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{pair}}
			served := func(url string) string {
				conn, err := tls.Dial("tcp", strings.TrimPrefix(url, "https://"), config)
				if err != nil {
					t.Error(err)
					return ""
				}
				defer conn.Close()
				return fmt.Sprintf("%X", conn.ConnectionState().PeerCertificates[0].SerialNumber.Bytes())
			}
			done := make(chan struct{})
			var client sync.WaitGroup
			client.Go(func() {
				for served(m.ClientURL) != "" {
					select {
					case <-done:
						return
					default:
					}
				}
			})
			for i := range 8 {
				renewal := c.issue(m, mt.Args{"names": fmt.Sprint("name", i)}).Certificates["member"]
				assert.NotEqual(t, renewal.SerialBefore, renewal.SerialAfter)
				assert.Equal(t, renewal.SerialAfter, served(m.ClientURL))
				assert.Equal(t, renewal.SerialAfter, served(m.PeerURL))
			}
			close(done)
			client.Wait()
			assert.Equal(t, mt.Judge(t, m.CertDir, "member-e1").Serial, c.isCurrent(t, m, nil).ServedSerial)
		})
		t.Run("restart change restarts once after a renewal", func(t *testing.T) {
			c.issue(m, mt.Args{"names": "another"}).OK(t)
			c.restartsOnce(t, m, mt.Args{"restart": "change"}, "files_newer")
		})
		t.Run("client certificates are refused on the peer port", func(t *testing.T) {
			c.issue(m, mt.Args{"kinds": "node"}).OK(t)
			for _, stem := range []string{"node-e1", "admin-e1"} {
				assert.True(t, accepts(t, m.ClientURL, mt.Load(t, m.CertDir, stem)), stem)
				assert.False(t, accepts(t, m.PeerURL, mt.Load(t, m.CertDir, stem)), stem)
			}
			assert.True(t, accepts(t, m.PeerURL, mt.Load(t, m.CertDir, "member-e1")))
		})
		t.Run("no leaf is issued from a CA that the process has not loaded", func(t *testing.T) {
			mt.NewCA().Save(t, m.CertDir, "ca")
			before := mt.Tree(t, m.CertDir)
			c.issue(m, nil).Refused(t, "ca_untrusted")
			assert.Equal(t, before, mt.Tree(t, m.CertDir))
		})
	})
}

func TestKubespraysOwnCertificatesShowNoDriftUntilACAIsAdded(t *testing.T) {
	t.Parallel()
	c := cluster{Cluster: etcdtest.Start(t, etcdtest.Options{Members: 1}), t: t}
	m := c.Members[0]
	c.isCurrent(t, m, nil)
	mt.Write(t, m.File("ca.pem"), mt.Read(t, m.File("ca.pem")), mt.Read(t, filepath.Join(etcdtest.NewCA(t), "ca.pem")))
	c.restartsOnce(t, m, nil, "ca_not_loaded", "ca_not_loaded")
}

func TestAPeerPortThatChecksNamesIsNotMistakenForDrift(t *testing.T) {
	onEveryVersion(t, func(t *testing.T, version string) {
		c := start(t, etcdtest.Options{Members: 1, Version: version, Env: map[string]string{"ETCD_PEER_CERT_ALLOWED_CN": "etcd-member-e1"}})
		c.isCurrent(t, c.Members[0], nil)
		c.addCA()
		c.restartsOnce(t, c.Members[0], nil, "ca_not_loaded", "ca_not_loaded")
	})
}

func TestServedSerialDiffersFromTheDisk(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 1})
	m := c.Members[0]
	c.ca.Leaf("member-e1").Save(t, m.CertDir, "other")

	t.Run("a restart loads it", func(t *testing.T) {
		m.SetEnv(map[string]string{"ETCD_CERT_FILE": m.File("other.pem"), "ETCD_KEY_FILE": m.File("other-key.pem")})
		reply := c.restartsOnce(t, m, nil, "serial_differs", "settings_not_loaded")
		assert.Equal(t, mt.Judge(t, m.CertDir, "other").Serial, reply.ServedSerial)
	})
	t.Run("one that still differs is a failure, not a loop", func(t *testing.T) {
		before := len(c.restarts())
		reply := c.run(m, quick, mt.Args{"cert_file": m.File("other.pem"), "key_file": m.File("other-key.pem")}).Refused(t, "serial_differs")
		assert.Contains(t, reply.Msg, m.File("other.pem"))
		assert.Contains(t, reply.Msg, "bind mount")
		assert.Len(t, c.restarts(), before+1)
	})
}

func TestOnlyEtcdEventsRestartsWhenOnlyItHasDrifted(t *testing.T) {
	t.Parallel()
	c := start(t, etcdtest.Options{Members: 1})
	m, spare := c.Members[0], etcdtest.New(t, etcdtest.Options{Members: 1}).Members[0]
	envFile := filepath.Join(m.Dir, "etcd-events.env")
	settings := strings.NewReplacer(m.ClientURL, spare.ClientURL, m.PeerURL, spare.PeerURL, m.DataDir, m.DataDir+"-events")
	mt.Write(t, envFile, []byte(settings.Replace(string(mt.Read(t, m.EnvFile)))))
	mt.Shell(t, m.Dir, "ETCD_SERVICE=etcd-events "+script(m, "start"))
	require.Eventually(t, func() bool {
		_, err := m.Etcdctl("--endpoints="+spare.ClientURL, "endpoint", "health")
		return err == nil
	}, 2*time.Minute, 100*time.Millisecond)
	added := c.addCA()
	m.Restart()
	m.WaitHealthy()
	pid := m.PID()

	reply := c.run(m, quick, mt.Args{"service": "etcd-events", "env_file": envFile}).OK(t)
	assert.True(t, reply.Restarted)
	requireTrust(t, spare, added, true)
	c.isCurrent(t, m, nil)
	assert.Equal(t, pid, m.PID())
}

func TestEtcdThatIsNotInstalledIsReported(t *testing.T) {
	reply := mt.Run(etcdrestart.Module, mt.Args{"env_file": filepath.Join(t.TempDir(), "etcd.env"), "restart_command": "false"}).OK(t)
	assert.Equal(t, "not_installed", reply.State)
	assert.False(t, reply.Changed)
}
