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

	"clustercerts/internal/audit"
	. "clustercerts/internal/moduletest"
	"clustercerts/internal/report/history"
	"clustercerts/internal/state"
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
	units     map[string]unitState
	out       string
}

// quietMachine has the units that a test gives it, and none of this machine's Kubernetes.
type quietMachine struct {
	thisMachine
	units map[string]unitState
}

func (q quietMachine) unit(name string) unitState { return q.units[name] }

func (q quietMachine) look(vars audit.Settings) audit.Observation {
	vars.Kube.Groups = nil
	return q.thisMachine.look(vars)
}

func (quietMachine) findPeers(audit.Settings) map[string]string { return nil }

func newMember(t *testing.T, leaves ...Edit) *member {
	root := t.TempDir()
	m := &member{t: t, root: root, dir: root + "/ssl", ca: NewCA(), units: map[string]unitState{timerUnit: {active: true, enabled: true}}}
	m.Host = Host{BinDir: root + "/bin", UnitDir: root + "/units", KubesprayMark: root + "/mark", machine: quietMachine{units: m.units}}
	m.ca.Save(t, m.dir, "ca")
	for _, stem := range []string{"member-e1", "admin-e1"} {
		m.ca.Leaf(stem, leaves...).Save(t, m.dir, stem)
	}
	m.variables = Variables{
		"inventory_hostname": "e1", "group_names": []any{"etcd"}, "groups": map[string]any{"etcd": []any{"e1", "e2", "e3"}},
		"ip": "127.0.0.1", "ipv4_stack": true, "bin_dir": m.BinDir, "etcd_cert_dir": m.dir, "etcd_certs_env_dir": root,
		"kube_config_dir": root + "/kubernetes", "certificates_key_size": 2048, "certificates_duration": 365,
		"etcd_owner": os.Getuid(), "etcd_cert_group": os.Getgid(), "renew_timer_metrics_dir": root,
	}
	return m
}

// store leaves what timer.yml would, but for the units.
func (m *member) store() {
	settings, err := m.variables.settings()
	require.NoError(m.t, err)
	Write(m.t, m.home().path(settingsFile), settings.encode())
	Write(m.t, m.home().path(markFile))
}

func (m *member) fire() error {
	m.store()
	return m.renew(Renewal{Unattended: true})
}

func (m *member) renew(how Renewal) error {
	var out strings.Builder
	err := m.Renew(how, &out)
	m.out = out.String()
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
		"rotation of etcd's CA":  func(m *member) { NewCA().Save(m.t, m.dir, "ca-next") },
		"clock differs":          func(m *member) { m.peersAt(-time.Hour, -time.Hour) },
		"k8s-certs-renew.timer":  func(m *member) { m.units[kubespraysTimer] = unitState{enabled: true} },
		"beside k8s-certs-renew": func(m *member) { m.units[kubespraysTimer] = unitState{active: true} },
		"Kubespray was at work":  func(m *member) { Write(m.t, m.KubesprayMark) },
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
	r := m.withSettings(Renewal{Unattended: true}, settings, t.Output())

	require.NoError(t, r.renew(m.machine.look(r.vars)))

	assert.Equal(t, Judge(t, m.dir, "node-e1"), Judge(t, m.dir, "node-e2"))
	assert.Equal(t, Read(t, m.dir+"/node-e1.pem"), Read(t, m.root+"/calico/cert.crt"))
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
	assert.Equal(t, map[string]string{"cp2": "192.0.2.2:6443", "cp3": "cp3:6443"}, settings.peers(vars))
}

func TestKubespraysVariableIsRefused(t *testing.T) {
	m := newMember(t)
	m.variables["auto_renew_certificates"] = "yes"
	_, err := Install{Host: m.Host, Variables: m.variables, CheckMode: true}.Run()
	require.ErrorContains(t, err, "auto_renew_certificates is set")
}

func TestAMarkOfKubespraysLapsesWhicheverWayTheClockWent(t *testing.T) {
	for _, age := range []time.Duration{5 * time.Hour, -5 * time.Hour} {
		m := newMember(t, expired)
		Write(t, m.KubesprayMark)
		require.NoError(t, os.Chtimes(m.KubesprayMark, time.Time{}, time.Now().Add(-age)))
		require.NoError(t, m.fire())
		Judge(t, m.dir, "member-e1")
	}
}

func TestKubespraysTimerStopsNobodyWhereItCannotRenew(t *testing.T) {
	m := newMember(t, expired)
	m.units[kubespraysTimer], m.units["k8s-certs-renew.service"] = unitState{active: true}, unitState{masked: true}
	require.NoError(t, m.fire())

	m.units["k8s-certs-renew.service"] = unitState{}
	require.NoError(t, m.renew(Renewal{}), "a person has no time to move over")
	m.units["k8s-certs-renew.service"] = unitState{active: true}
	require.ErrorContains(t, m.renew(Renewal{}), "k8s-certs-renew.service is running")
}

func TestARotationThatHasRetiredItsOldCAStopsNoRenewal(t *testing.T) {
	m, old := newMember(t, expired), NewCA()
	m.ca.Save(t, m.dir, "ca-next")
	Write(t, m.dir+"/ca-retiring.pem", old.PEM())
	Write(t, m.dir+"/ca-retired.txt", []byte(state.Ledger{}.Noting(old.Cert, true, time.Now()).String()))

	require.NoError(t, m.fire())

	Judge(t, m.dir, "member-e1")
	assert.FileExists(t, m.dir+"/ca-next-key.pem")
	assert.Contains(t, m.out, "the rotation of etcd's CA is not finished")
}

func TestDeclaredClientsAreRenewedAndMeasured(t *testing.T) {
	m := newMember(t)
	m.variables["etcd_certs_clients"] = []any{
		map[string]any{"name": "lost", "host": "e1", "dir": m.root + "/lost"}, map[string]any{"name": "backup", "host": "e1"},
		map[string]any{"name": "scraper", "host": "e1", "dir": m.root + "/scraper"}, map[string]any{"name": "remote", "host": "e2"},
	}
	Write(t, m.root+"/scraper/ca.pem", m.ca.PEM())
	clients := map[string]string{"client-backup": m.dir, "client-scraper": m.root + "/scraper"}
	for stem, dir := range clients {
		m.ca.Leaf(stem, ending).Save(t, dir, stem)
	}

	require.ErrorContains(t, m.fire(), "client-lost.pem: it does not exist")

	for stem, dir := range clients {
		cert := Usable(t, dir, stem).Cert
		assert.WithinDuration(t, time.Now().Add(365*Day), cert.NotAfter, time.Hour)
		assert.Contains(t, m.metrics(), cert.SerialNumber.String())
	}
	assert.NoDirExists(t, m.root+"/lost")
	assert.NoFileExists(t, m.dir+"/client-remote.pem")
}

func TestAStopgapIsRenewedAtOnce(t *testing.T) {
	m := newMember(t, Valid(-time.Hour, Day))
	require.NoError(t, m.fire())
	Shell(t, m.dir, "openssl x509 -checkend 864000 -in member-e1.pem")
}

func TestOnlyItsOwnCertificateFromTheFutureIsMended(t *testing.T) {
	m := newMember(t, ending)
	require.NoError(t, m.fire())
	m.ca.Leaf("member-e1", Valid(365*Day, 730*Day)).Save(t, m.dir, "member-e1")
	require.NoError(t, m.fire())
	Judge(t, m.dir, "member-e1")

	// The clock is now earlier than the certificate from before that renewal, too.
	Write(t, m.home().path(replacedFile), fmt.Appendf(nil, "{%q: %q}", m.dir+"/member-e1.pem", time.Now().Add(Day).Format(time.RFC3339)))
	m.ca.Leaf("member-e1", Valid(365*Day, 730*Day)).Save(t, m.dir, "member-e1")
	m.refuses("if it is right run `clustercerts renew --force`")
	require.NoError(t, m.renew(Renewal{Force: true}))
	Judge(t, m.dir, "member-e1")
}

func TestASuccessFromTheFutureSilencesNoAlert(t *testing.T) {
	m := newMember(t)
	Write(t, m.home().path(successFile), fmt.Appendln(nil, time.Now().Add(365*Day).Unix()))
	Write(t, m.KubesprayMark)
	require.Error(t, m.fire())
	assert.Contains(t, m.metrics(), `clustercerts_renewal_last_success_timestamp_seconds{host="e1"} 0`)
}
