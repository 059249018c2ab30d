package timer

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	"clustercerts/internal/history"
	. "clustercerts/internal/moduletest"
)

var (
	ending  = Valid(-355*Day, 10*Day)
	expired = Valid(-365*Day, -Day)
)

// member is e1 of three, with stock's kind of files and a stopped etcd.
type member struct {
	Host
	t         *testing.T
	root, dir string
	ca        Pair
	variables Variables
}

func newMember(t *testing.T, leaves ...Edit) *member {
	root := t.TempDir()
	m := &member{Host: Host{BinDir: root + "/bin", UnitDir: root + "/units"}, t: t, root: root, dir: root + "/ssl", ca: NewCA()}
	m.ca.Save(t, m.dir, "ca")
	for _, stem := range []string{"member-e1", "admin-e1"} {
		m.ca.Leaf(stem, leaves...).Save(t, m.dir, stem)
	}
	m.variables = Variables{
		"inventory_hostname": "e1", "group_names": []any{"etcd"}, "groups": map[string]any{"etcd": []any{"e1", "e2", "e3"}},
		"ip": "127.0.0.1", "ipv4_stack": true, "bin_dir": m.BinDir, "etcd_cert_dir": m.dir, "etcd_certs_env_dir": root,
		"kube_config_dir": root + "/kubernetes", "certificates_key_size": 2048, "certificates_duration": 365,
		"etcd_owner": os.Getuid(), "etcd_cert_group": os.Getgid(),
	}
	return m
}

// store leaves what timer.yml would, but for the units.
func (m *member) store() {
	vars, err := audit.Variables(m.variables).Settings()
	require.NoError(m.t, err)
	settings := Install{Host: m.Host, Variables: m.variables}.settings(vars, Options{MetricsDir: m.root})
	Write(m.t, m.home().path(settingsFile), settings.encode())
	Write(m.t, m.home().path(markFile))
}

func (m *member) fire() error {
	m.store()
	var out strings.Builder
	err := m.Run(&out)
	m.t.Log(&out, err)
	return err
}

func (m *member) refuses(words string) {
	before := Tree(m.t, m.dir)
	err := m.fire()
	require.ErrorContains(m.t, err, words)
	assert.Contains(m.t, err.Error(), "\nhint: ")
	assert.Equal(m.t, before, Tree(m.t, m.dir))
	assert.Contains(m.t, m.metrics(), `clustercerts_renewal_failed{host="e1"} 1`)
}

func (m *member) metrics() string { return string(Read(m.t, filepath.Join(m.root, metricsName))) }

// peersAt gives etcd two peers whose clocks are this far ahead.
func (m *member) peersAt(first, second time.Duration) {
	cluster := "e1=https://127.0.0.1:2"
	for i, skew := range []time.Duration{first, second} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Date", time.Now().Add(skew).UTC().Format(http.TimeFormat))
		}))
		pair := m.ca.Leaf("member-other", expired)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{pair.Cert.Raw}, PrivateKey: pair.Key}}}
		server.StartTLS()
		m.t.Cleanup(server.Close)
		cluster += fmt.Sprintf(",e%d=%s", i+2, strings.Replace(server.URL, "127.0.0.1", []string{"127.0.0.1", "localhost"}[i], 1))
	}
	env := "ETCD_NAME=e1\nETCD_LISTEN_CLIENT_URLS=https://127.0.0.1:1\nETCD_LISTEN_PEER_URLS=https://127.0.0.1:2\n" +
		"ETCD_INITIAL_ADVERTISE_PEER_URLS=https://127.0.0.1:2\nETCD_INITIAL_CLUSTER=" + cluster + "\n"
	for _, port := range []string{"ETCD_", "ETCD_PEER_"} {
		env += fmt.Sprintf("%sTRUSTED_CA_FILE=%s/ca.pem\n", port, m.dir)
		env += fmt.Sprintf("%[1]sCERT_FILE=%[2]s/member-e1.pem\n%[1]sKEY_FILE=%[2]s/member-e1-key.pem\n", port, m.dir)
	}
	Write(m.t, m.root+"/etcd.env", []byte(env))
}

func TestOnlyTheDatesChange(t *testing.T) {
	m := newMember(t, ending, func(c *x509.Certificate) { c.Subject.OrganizationalUnit = []string{"ours"} })
	m.variables["etcd_cert_alt_names"], m.variables["force_etcd_cert_refresh"], m.variables["etcd_certs_prune"] = "new.test", true, true
	m.ca.Leaf("member-e2", ending).Save(t, m.dir, "member-e2")
	files, old := Tree(t, m.dir), map[string]Verdict{"member-e1": Judge(t, m.dir, "member-e1"), "admin-e1": Judge(t, m.dir, "admin-e1")}

	require.NoError(t, m.fire())

	after := Tree(t, m.dir)
	for _, name := range []string{"/ca.pem", "/ca-key.pem", "/member-e1-key.pem", "/admin-e1-key.pem", "/member-e2.pem"} {
		assert.Equal(t, files[name], after[name], name)
	}
	entries, err := history.Read(history.Path(m.BinDir))
	require.NoError(t, err)
	require.Len(t, entries, 2)
	for i, stem := range []string{"member-e1", "admin-e1"} {
		now := Judge(t, m.dir, stem)
		assert.Equal(t, old[stem].Subject, now.Subject)
		assert.ElementsMatch(t, old[stem].Names, now.Names)
		assert.WithinDuration(t, time.Now().Add(365*Day), Load(t, m.dir, stem).Cert.NotAfter, time.Hour)
		assert.Equal(t, []string{old[stem].Serial, now.Serial, "the timer"}, []string{entries[i].OldSerial, entries[i].NewSerial, entries[i].By})
	}
	assert.Contains(t, m.metrics(), `clustercerts_renewal_failed{host="e1"} 0`)
	assert.Contains(t, m.metrics(), "x509_cert_not_after{")

	require.NoError(t, m.fire())
	assert.Equal(t, after, Tree(t, m.dir))
}

func TestWhatIsNotARenewalIsReported(t *testing.T) {
	for words, spoil := range map[string]func(*member){
		"(missing)":      func(m *member) { require.NoError(m.t, os.Remove(m.dir+"/admin-e1.pem")) },
		"(key_mismatch)": func(m *member) { Write(m.t, m.dir+"/admin-e1-key.pem", m.ca.Leaf("other").KeyPEM()) },
		"(wrong_issuer)": func(m *member) { NewCA().Leaf("admin-e1", ending).Save(m.t, m.dir, "admin-e1") },
		"(not_yet_valid)": func(m *member) {
			m.ca.Leaf("admin-e1", Valid(Day, 300*Day)).Save(m.t, m.dir, "admin-e1")
		},
		"(ca_expiring)": func(m *member) { m.ca.Renewed(Valid(-3650*Day, 60*Day)).Save(m.t, m.dir, "ca") },
		"cannot sign": func(m *member) {
			m.ca.Leaf("admin-e1", Valid(-265*Day, 100*Day)).Save(m.t, m.dir, "admin-e1")
			require.NoError(m.t, os.Remove(m.dir+"/ca-key.pem"))
		},
	} {
		t.Run(words, func(t *testing.T) {
			m := newMember(t)
			spoil(m)
			m.refuses(words)
			assert.Contains(t, m.metrics(), `clustercerts_renewal_last_success_timestamp_seconds{host="e1"} 0`)
		})
	}
}

func TestOneBadPairDoesNotHoldUpAnother(t *testing.T) {
	m := newMember(t, expired)
	require.NoError(t, os.Remove(m.dir+"/admin-e1-key.pem"))
	require.ErrorContains(t, m.fire(), "(key_missing)")
	Judge(t, m.dir, "member-e1")
	assert.NoFileExists(t, m.dir+"/admin-e1-key.pem")
}

func TestNothingEndsBetweenTwoDailyRuns(t *testing.T) {
	m := newMember(t, Valid(-364*Day, 20*time.Hour))
	m.variables["etcd_certs_renew_before"] = "1h"
	require.NoError(t, m.fire())
	Shell(t, m.dir, "openssl x509 -checkend 864000 -in member-e1.pem")

	m.variables["kube_cert_validity_period"] = "24h"
	m.refuses("the timer runs once a day")
}

func TestItStandsAside(t *testing.T) {
	for words, prepare := range map[string]func(*member){
		"rotation of etcd's CA": func(m *member) { NewCA().Save(m.t, m.dir, "ca-next") },
		"clock differs":         func(m *member) { m.peersAt(-time.Hour, -time.Hour) },
		"k8s-certs-renew.timer": func(m *member) { Write(m.t, m.UnitDir+"/multi-user.target.wants/k8s-certs-renew.timer") },
	} {
		t.Run(words, func(t *testing.T) {
			m := newMember(t, ending)
			prepare(m)
			m.refuses(words)
		})
	}
}

func TestOnePeerWithAWrongClockStopsNobodyElse(t *testing.T) {
	m := newMember(t, Valid(Day, 300*Day))
	m.peersAt(0, time.Hour)
	require.NoError(t, m.fire())
	Judge(t, m.dir, "member-e1")
}

func TestTheAPIServersAndThePluginsLinksFollow(t *testing.T) {
	m := newMember(t)
	m.variables["group_names"], m.variables["calico_cert_dir"] = []any{"etcd", "kube_control_plane"}, m.root+"/calico"
	m.variables["groups"] = map[string]any{"etcd": []any{"e1", "e2", "e3"}, "kube_control_plane": []any{"e1", "e2"}}
	for _, stem := range []string{"node-e1", "node-e2"} {
		m.ca.Leaf(stem, expired).Save(t, m.dir, stem)
	}
	Shell(t, m.root, "mkdir calico; ln ssl/node-e1.pem calico/cert.crt; ln ssl/node-e1-key.pem calico/key.pem")
	m.store()
	settings, _, _ := m.home().settings()
	vars, err := settings.decode()
	require.NoError(t, err)
	vars.Kube.Groups = nil // Kubernetes' own files would be this machine's.

	require.NoError(t, (&run{vars: vars, out: t.Output()}).renew(audit.Gather(t.Context(), vars)))

	assert.Equal(t, Judge(t, m.dir, "node-e1"), Judge(t, m.dir, "node-e2"))
	assert.Equal(t, Read(t, m.dir+"/node-e1.pem"), Read(t, m.root+"/calico/cert.crt"))
}

func TestASurveyUpdatesOnlyATimerThatIsThere(t *testing.T) {
	m := newMember(t)
	survey := func(task ansible.Task, renewBefore time.Duration) bool {
		task.Caller.BinDir = m.BinDir
		KeepCurrent(&task, func(s *Settings) { s.Etcd.RenewBefore = renewBefore })
		assert.Empty(t, task.Warnings)
		return task.Changed
	}
	assert.False(t, survey(ansible.Task{}, Day))
	assert.NoDirExists(t, m.BinDir)

	m.store()
	before := Tree(t, m.BinDir)
	assert.True(t, survey(ansible.Task{CheckMode: true}, Day))
	assert.False(t, survey(ansible.Task{Caller: ansible.Caller{ReadOnly: true}}, Day))
	assert.Equal(t, before, Tree(t, m.BinDir))
	assert.True(t, survey(ansible.Task{}, Day))
	assert.False(t, survey(ansible.Task{}, Day))
	assert.True(t, survey(ansible.Task{}, 2*Day))
}

func TestNoSecretAndNoConsentIsStored(t *testing.T) {
	kept := Variables{
		"ip": "192.0.2.1", "etcd_certs_restart": "change", "etcd_certs_allow_outage": true, "kube_certs_allow_outage": true,
		"kube_certs_force": true, "kube_certs_sign_command": "TOKEN=secret sign", "etcd_certs_ca_key": "secret",
	}.lasting()
	assert.Equal(t, Variables{"ip": "192.0.2.1", "etcd_certs_restart": "change"}, kept)
}

func TestAControlPlaneThatCameLaterStillCountsAsAPeer(t *testing.T) {
	settings := Settings{ControlPlanes: []string{"cp1", "cp2", "cp3"}, APIServers: map[string]string{"cp2": "192.0.2.2:6443", "gone": "x"}}
	vars := audit.Settings{}.Kube
	vars.Name = "cp1"
	assert.Equal(t, []string{"192.0.2.2:6443", "cp3:6443"}, settings.peers(vars))
}

func TestKubespraysVariableIsRefused(t *testing.T) {
	m := newMember(t)
	m.variables["auto_renew_certificates"] = "yes"
	_, err := Install{Variables: m.variables, CheckMode: true}.Run()
	require.ErrorContains(t, err, "auto_renew_certificates is set")
}
