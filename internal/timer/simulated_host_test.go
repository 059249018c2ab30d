package timer

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/audit"
	etcdapply "clustercerts/internal/etcd/apply"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	kuberoll "clustercerts/internal/kube/roll"
	"clustercerts/internal/kubeconfig"
	. "clustercerts/internal/moduletest"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

// simulatedHost has real files. Its clock, its programs and its peers are imagined, and judged by crypto/tls and crypto/x509.
type simulatedHost struct {
	Host
	*world
	name, root string
	variables  Variables
	skew       time.Duration
	programs   map[string]*program

	// seen and files stay until a file changes, since reading them all is most of a day's cost.
	seen    *audit.Observation
	seenAt  int64
	files   map[string]pki.Certs
	damaged bool
}

// program keeps what it read at its start. An API server's login is the certificate that it makes in memory.
type program struct {
	pid     int
	started time.Time
	login   *x509.Certificate
}

var logins = map[string]string{
	kubeplan.Kubelet: "kubelet.conf", kubeplan.APIServer: "", kubeplan.ControllerManager: "controller-manager.conf",
	kubeplan.Scheduler: "scheduler.conf",
}

func (h *simulatedHost) clock() time.Time { return h.now.Add(h.skew) }

func (h *simulatedHost) path(name string) string { return filepath.Join(h.root, name) }

func (h *simulatedHost) write(name string, content []byte) {
	Write(h.t, h.path(name), content)
	h.stamp()
}

// stamp gives each file that was just written the time of this host's clock.
func (h *simulatedHost) stamp() {
	h.seen, h.files = nil, nil
	require.NoError(h.t, filepath.WalkDir(h.root, func(path string, entry fs.DirEntry, err error) error {
		if info, _ := os.Stat(path); err == nil && entry.Type().IsRegular() && info.ModTime().Before(epoch.AddDate(-20, 0, 0)) {
			return os.Chtimes(path, h.clock(), h.clock())
		}
		return err
	}))
}

// load reads a pair as its user would: from a kubeconfig, or from two files.
func (h *simulatedHost) load(name string) (pki.Certs, error) {
	cert, _ := os.ReadFile(h.path(name))
	key, _ := os.ReadFile(h.path(strings.NewReplacer(".crt", ".key", ".pem", "-key.pem").Replace(name)))
	if strings.HasSuffix(name, "conf") || name == "config" {
		context, err := kubeconfig.ParseCurrent(cert)
		if err != nil {
			return nil, err
		}
		cert, key = context.Cert().Content(h.root), context.Key().Content(h.root)
	}
	if _, err := tls.X509KeyPair(cert, key); err != nil {
		return nil, err
	}
	return pki.ParseCerts(cert)
}

func verifies(chain pki.Certs, ca *x509.Certificate, at time.Time) bool {
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: pki.Certs{ca}.Pool(), Intermediates: chain[1:].Pool(), CurrentTime: at, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	return err == nil
}

// start ends the program, and starts another if its files allow that.
func (h *simulatedHost) start(name string) {
	delete(h.programs, name)
	h.pids, h.seen = h.pids+1, nil
	started := &program{pid: 1<<30 + h.pids, started: h.now.Add(time.Second)}
	file := logins[name]
	if name == kubeplan.APIServer {
		file = "ssl/apiserver.crt"
	}
	chain, err := h.load(file)
	if err != nil {
		return
	}
	if started.login = chain[0]; name == kubeplan.APIServer {
		dates := func(c *x509.Certificate) {
			c.NotBefore, c.NotAfter = h.clock().Add(-time.Hour), h.clock().Add(h.memoryLife)
		}
		started.login = NewCA(dates).Cert
	}
	h.programs[name] = started
}

func (h *simulatedHost) boot() {
	for name := range logins {
		h.start(name)
	}
}

func (h *simulatedHost) works(name string) bool {
	p := h.programs[name]
	if p == nil || h.clock().Before(p.login.NotBefore) || h.clock().After(p.login.NotAfter) {
		return false
	}
	// An API server follows its file, and keeps the last pair that it could read.
	served, unreadable := pki.Certs(nil), errors.New("it serves none")
	if name == kubeplan.APIServer {
		served, unreadable = h.load("ssl/apiserver.crt")
	}
	return unreadable != nil || !h.clock().Before(served[0].NotBefore) && !h.clock().After(served[0].NotAfter)
}

func (h *simulatedHost) paths(inventory.Kube) inventory.KubePaths {
	return inventory.KubePaths{ConfigDir: h.root, CertDir: h.path("ssl"), KubeletDir: h.path("kubelet"), RootKubeconfig: h.path("config")}
}

// recorded changes with every write and restart of a run.
func (h *simulatedHost) recorded() int64 {
	if info, err := os.Stat(history.Path(h.BinDir)); err == nil {
		return info.Size()
	}
	return 0
}

func (h *simulatedHost) look(vars audit.Settings) audit.Observation {
	if recorded := h.recorded(); h.seen == nil || h.seenAt != recorded {
		etcd, etcdErr := etcdapply.Survey(h.t.Context(), vars.Etcd)
		kube, kubeErr := observe.KubeFiles(h.paths(vars.Kube))
		require.NoError(h.t, errors.Join(etcdErr, kubeErr))
		h.seen, h.seenAt = &audit.Observation{Etcd: &etcd, Kube: &kube}, recorded
	}
	h.seen.Clock, h.seen.Etcd.Clock, h.seen.Kube.Now = time.Now(), time.Now(), time.Now()
	for name := range logins {
		var process state.KubeProcess
		if p := h.programs[name]; p != nil {
			if process.PID, process.Started = p.pid, p.started.Add(h.skew); name == kubeplan.APIServer {
				process.Memory = pki.Certs{p.login}
			}
		}
		if !h.works(name) && h.programs[kubeplan.Kubelet] != nil {
			process.Fault = "it does not work"
		}
		h.seen.Kube.Components[name] = process
	}
	return *h.seen
}

func (h *simulatedHost) unit(name string) unitState {
	return unitState{active: name == timerUnit, enabled: name == timerUnit}
}

func (h *simulatedHost) askClocks(witnesses []witness) map[string]time.Duration {
	skews := map[string]time.Duration{}
	for _, peer := range h.hosts {
		isAsked := slices.ContainsFunc(witnesses, func(w witness) bool { return strings.Contains(w.url, peer.name) })
		if isAsked && peer.programs[kubeplan.APIServer] != nil {
			skews[peer.name] = peer.skew - h.skew
		}
	}
	return skews
}

func (h *simulatedHost) findPeers(audit.Settings) map[string]string { return nil }

func (h *simulatedHost) lacksQuorum() bool { return false }

func (h *simulatedHost) install(work kubeplan.Work, delivery signer.Delivery) error {
	defer h.stamp()
	work.Running = false // There is no port on which to try a login.
	return thisMachine{}.install(work, delivery)
}

// restart decides as kuberoll does, with the planner's rules for what is stale and unfit, and its gate.
func (h *simulatedHost) restart(asked kuberoll.Restart) (kuberoll.Result, error) {
	name, old := asked.Component, h.programs[asked.Component]
	isStale := func(path string) bool {
		file, _, _ := observe.File(path)
		stale, _ := kubeplan.CheckProcess(name, state.KubeProcess{Started: old.started.Add(h.skew)}, []state.File{file}, time.Now())
		return len(stale) > 0
	}
	if needed := old != nil && (asked.Replaces == old.pid || slices.ContainsFunc(asked.Files, isStale)); !needed &&
		(!asked.Recover || h.works(name)) {
		return kuberoll.Result{State: kuberoll.Current}, nil
	}
	seen, err := observe.KubeFiles(asked.Paths, name)
	require.NoError(h.t, err)
	if faults := seen.Unfit(name, time.Now()); len(faults) > 0 {
		return kuberoll.Result{}, finding.Refuse(finding.WouldNotStart, "mend it", "%s", faults[0])
	}
	if name == kubeplan.APIServer {
		if _, err := h.gate(asked.Peers).Decide(); err != nil {
			return kuberoll.Result{}, err
		}
	}
	h.judgeRestart(h, name)
	history.Restart(name, nil)
	h.start(name)
	return kuberoll.Result{State: kuberoll.Restarted, Changed: true}, nil
}

func (h *simulatedHost) gate(peers []string) kubeplan.APIServerGate {
	gate := kubeplan.APIServerGate{Alone: len(peers) == 0, Peers: errors.New("none is ready")}
	if !h.works(kubeplan.APIServer) {
		gate.Own = kubeplan.ErrOutOfService
	}
	for _, peer := range h.hosts {
		if slices.Contains(peers, peer.name+":6443") && peer.works(kubeplan.APIServer) {
			gate.Peers = nil
		}
	}
	return gate
}

func (h *simulatedHost) check(kubeplan.Check) error {
	for _, name := range slices.Sorted(maps.Keys(logins)) {
		if !h.works(name) {
			return fmt.Errorf("%s does not work", name)
		}
	}
	return nil
}
