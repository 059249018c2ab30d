package timer

import (
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	. "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

var (
	seed   = flag.Uint64("seed", 1, "the seed of the simulation's events")
	stride = flag.Int("stride", 10, "while nothing happens, the timers fire only on one of this many days")
)

const year = 365 * Day

// epoch is far from the real date, which tells the files that were just written from the others.
var epoch = time.Date(2140, 1, 1, 3, 0, 0, 0, time.UTC)

// world is a cluster of control planes that are etcd members too. Every firing is the real timer's, under its host's clock.
type world struct {
	t          *testing.T
	random     *rand.Rand
	now        time.Time
	memoryLife time.Duration
	hosts      []*simulatedHost
	pids       int

	ca, formerCA, etcdCA Pair
	// standsAsideUntil is the end of the phases of a rotation in which the timers must keep out.
	standsAsideUntil, markedAt time.Time
	// byHand is set while a person or a playbook is at work, who may do what is not due.
	byHand bool
	story  []string
	counts map[string]int
}

// The seeded events are reboots, wrong clocks, damaged files, stopgap certificates, early renewals, killed runs of Kubespray and an
// unfinished rotation. It fails if a certificate comes within 30 days of its end with no alert, if a working program is lost, or if
// anything is renewed or restarted that was not due.
func TestTenYearsOfTimers(t *testing.T) {
	for version, memoryLife := range map[string]time.Duration{"1.32": year, "1.34": 3 * year} {
		for _, size := range []int{1, 3} {
			t.Run(fmt.Sprintf("%d on %s", size, version), func(t *testing.T) {
				if testing.Short() && (size > 1 || memoryLife > year) {
					t.Skip("make test runs one control plane on 1.32")
				}
				w := newWorld(t, size, memoryLife)
				w.live(10 * year)
				t.Log(w.counts)
			})
		}
	}
}

func newWorld(t *testing.T, size int, memoryLife time.Duration) *world {
	w := &world{t: t, now: epoch, memoryLife: memoryLife, counts: map[string]int{}}
	w.random = rand.New(rand.NewPCG(*seed, uint64(size)+uint64(memoryLife)))
	w.ca, w.etcdCA = w.newCA("kubernetes"), w.newCA("etcd-ca")
	names, proxyCA := []any{"cp1", "cp2", "cp3"}[:size], w.newCA("front-proxy-ca")
	for _, name := range names {
		h := &simulatedHost{world: w, name: name.(string), root: t.TempDir(), programs: map[string]*program{}}
		h.Host = Host{BinDir: h.path("bin"), KubesprayMark: h.path("mark"), machine: h}
		h.variables = Variables{
			"inventory_hostname": name, "group_names": []any{"etcd", "kube_control_plane"}, "ip": "192.0.2.1", "ipv4_stack": true,
			"groups": map[string]any{"etcd": names, "kube_control_plane": names}, "bin_dir": h.BinDir, "renew_timer_metrics_dir": h.root,
			"etcd_cert_dir": h.path("etcd"), "etcd_certs_env_dir": h.root, "etcd_owner": os.Getuid(), "etcd_cert_group": os.Getgid(),
			"certificates_key_size": 2048, "certificates_duration": 365, "etcd_certs_clients": []any{map[string]any{"name": "backup", "host": name}},
			"kube_config_dir": h.root, "dns_domain": "cluster.local", "kube_asymmetric_encryption_algorithm": "ECDSA-P256",
		}
		w.hosts = append(w.hosts, h)
		w.etcdCA.Save(t, h.path("etcd"), "ca")
		h.saveCA("ca", w.ca)
		h.saveCA("front-proxy-ca", proxyCA)
		h.setUp()
		settings, err := h.variables.settings()
		require.NoError(t, err)
		h.write("bin/etcd-scripts/timer/"+settingsFile, settings.encode())
		h.write("bin/etcd-scripts/timer/"+markFile, nil)
		w.mend(h, Renewal{})
		h.write("config", Read(t, h.path("admin.conf")))
		h.boot()
	}
	return w
}

func (w *world) newCA(name string) Pair {
	return NewCA(func(c *x509.Certificate) {
		c.Subject.CommonName, c.NotBefore, c.NotAfter = name, w.now.Add(-5*year), w.now.Add(40*year)
	})
}

func (h *simulatedHost) saveCA(name string, ca Pair) {
	h.write("ssl/"+name+".crt", ca.PEM())
	h.write("ssl/"+name+".key", ca.KeyPEM())
}

// setUp leaves a control plane that lacks every leaf.
func (h *simulatedHost) setUp() {
	for name, login := range logins {
		flags := `"--kubeconfig=` + h.path(login) + `"`
		if name == kubeplan.APIServer {
			flags = fmt.Sprintf(`"--tls-cert-file=%[1]s.crt", "--tls-private-key-file=%[1]s.key"`, h.path("ssl/apiserver"))
		}
		if name != kubeplan.Kubelet {
			const pod = `{metadata: {name: %[1]s}, spec: {containers: [{command: [%[1]s, %s]}]}}`
			h.write("manifests/"+name+".yaml", fmt.Appendf(nil, pod, name, flags))
		}
	}
	h.write("kubelet.env", fmt.Appendf(nil, `KUBELET_ARGS="--hostname-override=%s --kubeconfig=%s"`, h.name, h.path("kubelet.conf")))
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, fmt.Sprintf("day %d: ", w.now.Sub(epoch)/Day)+fmt.Sprintf(format, args...))
}

// promise fails with the guarantee that was broken, and the end of the story.
func (w *world) promise(holds bool, format string, args ...any) {
	if !holds {
		w.t.Fatalf("%s\non day %d of -seed %d, after:\n%s", fmt.Sprintf(format, args...), w.now.Sub(epoch)/Day, *seed,
			strings.Join(w.story[max(0, len(w.story)-5):], "\n"))
	}
}

// at runs with the host's clock as time.Now.
func (w *world) at(h *simulatedHost, do func()) {
	w.now = w.now.Add(time.Minute)
	outer := w.t
	synctest.Test(outer, func(t *testing.T) {
		w.t = t
		time.Sleep(time.Until(h.clock()))
		do()
	})
	w.t = outer
}

func (w *world) renew(h *simulatedHost, how Renewal) (err error) {
	w.at(h, func() {
		var out strings.Builder
		recorded := h.recorded()
		if err = h.Renew(how, &out); err != nil || h.recorded() != recorded {
			h.files = nil
			w.tell("%s, by hand: %t\n%s%v", h.name, w.byHand, strings.ReplaceAll(out.String(), h.root, ""), err)
		}
	})
	return err
}

// mend is a person with the command.
func (w *world) mend(h *simulatedHost, how Renewal) {
	w.byHand = true
	err := w.renew(h, how)
	w.byHand, h.damaged = false, false
	w.promise(err == nil, "the command does not mend %s: %v", h.name, err)
}

func (w *world) live(span time.Duration) {
	events := []func(*simulatedHost){w.reboot, w.bootWithAWrongClock, w.damage, w.renewEarlyOnce, w.signAStopgap, w.killKubespray}
	rotation := epoch.Add(3*year + time.Duration(w.random.IntN(700))*Day)
	var followsEvent bool
	for day := epoch.Add(Day); day.Before(epoch.Add(span)); day = day.Add(Day) {
		w.now = day
		told := len(w.story)
		switch h := w.hosts[w.random.IntN(len(w.hosts))]; {
		case day.Before(w.standsAsideUntil):
		case day.Equal(w.standsAsideUntil):
			w.retire()
		case slices.ContainsFunc(w.hosts, func(h *simulatedHost) bool { return h.damaged }):
			if h.damaged && w.random.IntN(15/len(w.hosts)) == 0 {
				w.mend(h, Renewal{})
			}
		case !day.Before(rotation) && w.standsAsideUntil.IsZero():
			w.beginRotation(day.Add(20 * Day))
		// The last years are quiet, since every restart hides the certificate in memory.
		case day.Before(epoch.Add(span-7*year/2)) && w.random.IntN(50) == 0:
			events[w.counts["events"]%len(events)](h)
			w.counts["events"]++
		}
		hadEvent := len(w.story) > told
		if hadEvent || followsEvent || int(day.Sub(epoch)/Day)%*stride == 0 {
			for _, h := range w.hosts {
				w.fire(h)
				w.judgeAlerts(h)
			}
		}
		followsEvent = hadEvent
	}
}

// inUse has each certificate in the host's files that can be read with its key.
func (h *simulatedHost) inUse() map[string]pki.Certs {
	if h.files != nil {
		return h.files
	}
	h.files = map[string]pki.Certs{}
	for _, name := range h.credentials() {
		if chain, err := h.load(name); err == nil {
			h.files[name] = chain
		}
	}
	return h.files
}

func (h *simulatedHost) credentials() []string {
	return []string{
		"ssl/apiserver.crt", "ssl/apiserver-kubelet-client.crt", "ssl/front-proxy-client.crt", "admin.conf", "scheduler.conf",
		"controller-manager.conf", "kubelet.conf", "etcd/member-" + h.name + ".pem", "etcd/admin-" + h.name + ".pem",
		"etcd/node-" + h.name + ".pem", "etcd/client-backup.pem",
	}
}

// isDue is the manual's rule: the last third of a life, the last two weeks of a short one, or outside its dates.
func isDue(cert *x509.Certificate, at time.Time) bool {
	return cert.NotAfter.Sub(at) < max(cert.NotAfter.Sub(cert.NotBefore)/3, 14*Day) || at.Before(cert.NotBefore)
}

// fire is one run of the timer, and holds it to its promises.
func (w *world) fire(h *simulatedHost) {
	before := h.inUse()
	working := slices.DeleteFunc(slices.Sorted(maps.Keys(logins)), func(name string) bool { return !h.works(name) })
	_, marked := os.Stat(h.KubesprayMark)
	isHeld := marked == nil && w.now.Before(w.markedAt.Add(4*time.Hour)) || w.now.Before(w.standsAsideUntil)
	isOutvoted := h.skew != 0 && len(w.hosts) > 1

	err := w.renew(h, Renewal{Unattended: true})

	for _, name := range working {
		w.promise(h.works(name), "a working program was lost: %s on %s", name, h.name)
	}
	for name, old := range before {
		now := h.inUse()[name]
		w.promise(now != nil, "a working certificate was lost: %s on %s", name, h.name)
		if now[0].Equal(old[0]) {
			continue
		}
		w.counts["renewals"]++
		w.promise(isDue(old[0], h.clock()) && !isHeld && !isOutvoted, "%s on %s was renewed, and was not due", name, h.name)
		w.promise(h.skew >= 0 || w.now.Before(now[0].NotAfter), "a clock that is behind made %s on %s expire", name, h.name)
		w.promise(string(now[0].RawSubjectPublicKeyInfo) == string(old[0].RawSubjectPublicKeyInfo) &&
			len(pki.NamesOf(old[0]).Without(pki.NamesOf(now[0]))) == 0, "%s on %s lost its key or a name", name, h.name)
		w.promise(name != "ssl/apiserver.crt" || verifies(now, w.ca.Cert, h.clock()) &&
			(w.formerCA.Cert == nil || verifies(now, w.formerCA.Cert, h.clock())), "older or newer pods do not trust %s", h.name)
	}
	switch {
	case isHeld || isOutvoted || h.damaged:
		w.promise(err != nil, "the timer of %s reports a success that it did not have", h.name)
	case h.skew == 0:
		w.promise(err == nil && h.check(kubeplan.Check{}) == nil, "the timer of %s leaves it unwell, with nothing in its way: %v", h.name, err)
	}
}

func (w *world) judgeRestart(h *simulatedHost, name string) {
	if w.byHand || !h.works(name) {
		return
	}
	w.counts["restarts of "+name]++
	loaded := h.programs[name].login
	if name != kubeplan.APIServer {
		onDisk, err := h.load(logins[name])
		w.promise(err != nil || !onDisk[0].Equal(loaded), "%s on %s was restarted, and was not due", name, h.name)
		return
	}
	w.promise(isDue(loaded, h.clock()), "%s on %s was restarted, and was not due", name, h.name)
	isStandIn := func(other *simulatedHost) bool { return other != h && other.works(name) }
	w.promise(len(w.hosts) == 1 || slices.ContainsFunc(w.hosts, isStandIn), "the last API server was restarted")
}

var lastSuccess = regexp.MustCompile(`(?m)^clustercerts_renewal_last_success\S+ (\d+)$`)

// judgeAlerts wants every certificate in the metrics, and none within a month of its end unless the timer's alert fires.
func (w *world) judgeAlerts(h *simulatedHost) {
	metrics := string(Read(w.t, h.path(metricsName)))
	success, err := strconv.ParseInt(lastSuccess.FindStringSubmatch(metrics)[1], 10, 64)
	require.NoError(w.t, err)
	w.promise(success <= w.now.Unix(), "the last success of %s is in the future, which silences the alert", h.name)
	alerts := strings.Contains(metrics, `clustercerts_renewal_failed{host="`+h.name+`"} 1`)
	all := map[string]*x509.Certificate{}
	for name, chain := range h.inUse() {
		all[name] = chain[0]
	}
	for name, p := range h.programs {
		all[name+" in memory"] = p.login
	}
	for name, cert := range all {
		w.promise(w.now.Before(cert.NotAfter), "%s on %s has expired", name, h.name)
		w.promise(alerts || cert.NotAfter.Sub(w.now) > 30*Day, "%s on %s is about to expire, with no alert", name, h.name)
		w.promise(alerts || strings.Contains(metrics, cert.SerialNumber.String()), "%s on %s is in no metric", name, h.name)
	}
}

func (w *world) reboot(h *simulatedHost) {
	w.tell("%s boots", h.name)
	h.boot()
}

// bootWithAWrongClock ends when NTP has set it right. The day's own run is the one after that.
func (w *world) bootWithAWrongClock(h *simulatedHost) {
	for range 1 + w.random.IntN(2) {
		h.skew = []time.Duration{year, 4 * year, 200 * Day, -30 * Day, -3 * year, -15 * year}[w.counts["clocks"]%6]
		w.counts["clocks"]++
		w.tell("%s boots with its clock %d days ahead", h.name, h.skew/Day)
		h.boot()
		w.fire(h)
	}
	h.skew = 0
}

func (w *world) damage(h *simulatedHost) {
	name := h.credentials()[w.random.IntN(len(h.credentials()))]
	content := Read(w.t, h.path(name))
	switch kind := w.random.IntN(3); {
	case kind == 0:
		require.NoError(w.t, os.Remove(h.path(name)))
		h.stamp()
	case kind == 1 && strings.HasSuffix(name, ".crt"):
		h.write(strings.TrimSuffix(name, ".crt")+".key", NewCA().KeyPEM())
	default:
		h.write(name, content[:20])
	}
	h.damaged = true
	w.tell("%s is damaged on %s", name, h.name)
}

// renewEarlyOnce is renew.yml with -e kube_certs_renew_before=400d: a survey of each host, and a renewal.
func (w *world) renewEarlyOnce(*simulatedHost) {
	w.tell("a playbook renews early")
	for _, h := range w.hosts {
		settings, err := h.variables.settings()
		require.NoError(w.t, err)
		vars, err := settings.stored()
		require.NoError(w.t, err)
		vars.Kube.RenewBefore = inventory.Duration(400 * Day)
		w.at(h, func() { h.Faults(KubePolicy(vars.Kube)) })
		w.mend(h, Renewal{Force: true})
	}
}

func (w *world) signAStopgap(h *simulatedHost) {
	w.tell("someone signs a member's certificate for a day on %s", h.name)
	stem := "member-" + h.name
	old := Load(w.t, h.path("etcd"), stem).Cert
	w.etcdCA.Leaf(stem, func(c *x509.Certificate) {
		c.DNSNames, c.IPAddresses, c.NotBefore, c.NotAfter = old.DNSNames, old.IPAddresses, w.now.Add(-time.Hour), w.now.Add(23*time.Hour)
	}).Save(w.t, h.path("etcd"), stem)
	h.stamp()
}

func (w *world) killKubespray(*simulatedHost) {
	w.tell("a run of Kubespray is killed")
	w.markedAt = w.now
	for _, h := range w.hosts {
		h.write("mark", nil)
	}
}

func (w *world) beginRotation(retire time.Time) {
	w.tell("a rotation begins")
	record, err := json.Marshal(kubeplan.Rotation{Began: w.now, CAs: map[kubeplan.CA]pki.Certs{kubeplan.ClusterCA: {w.ca.Cert}}})
	require.NoError(w.t, err)
	for _, h := range w.hosts {
		h.write("ssl/"+kubeplan.RotationFile, record)
	}
	w.standsAsideUntil = retire
}

// retire leaves what that phase does. Nobody ever finishes the rotation.
func (w *world) retire() {
	w.tell("the old CA is retired")
	w.formerCA, w.ca = w.ca, w.newCA("kubernetes")
	cross, err := pki.CA(w.formerCA).CrossSign(w.ca.Cert, w.now.Add(-5*year))
	require.NoError(w.t, err)
	for _, h := range w.hosts {
		h.saveCA("ca", w.ca)
		h.saveCA(string(kubeplan.NextOf(kubeplan.ClusterCA)), w.ca)
		h.write("ssl/"+kubeplan.CrossFile, pki.Certs{cross}.PEM())
		h.write("ssl/"+kubeplan.LedgerFile, []byte(state.Ledger{}.Noting(w.formerCA.Cert, true, w.now).String()))
		Shell(w.t, h.root, "rm -r ssl/apiserver*.crt *.conf config kubelet")
		h.stamp()
		clear(h.programs)
		w.mend(h, Renewal{})
		h.write("config", Read(w.t, h.path("admin.conf")))
		h.boot()
	}
}
