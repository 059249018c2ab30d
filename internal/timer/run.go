package timer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/audit"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/history"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

// Host is where a timer is, or would be.
type Host struct {
	BinDir, UnitDir string
	// KubesprayMark is touched and removed by the roles that wrap Kubespray's.
	KubesprayMark string

	machine machine
}

// On is the machine that this runs on.
func On(binDir string) Host {
	return Host{BinDir: binDir, UnitDir: "/etc/systemd/system", KubesprayMark: "/run/clustercerts-kubespray", machine: thisMachine{}}
}

func (h Host) home() Home { return HomeIn(h.BinDir) }

// Renewal says how one run is to go.
type Renewal struct {
	// Unattended is the timer's own run. It needs the timer's settings, and rebuilds nothing.
	Unattended   bool
	Check, Force bool
	// Places, if any is given, have the host learnt even where it has a timer.
	Places audit.Places
}

const recordedAs = "the timer"

type run struct {
	Host
	Renewal
	// installed is false where vars were learnt from the host, and settings are empty.
	installed bool
	settings  Settings
	vars      audit.Settings
	paths     inventory.KubePaths
	// peers are the other API servers, by name.
	peers map[string]string
	out   io.Writer

	// onlyDecides is check mode that asks no gate.
	onlyDecides    bool
	clockConfirmed bool
	replaced       replaced
	// mended are the faults that the run answers, and predicted its steps in check mode.
	mended    []finding.Finding
	predicted []outcome.Step
	// left are the faults that fail the run, once all that can be done is done.
	left []finding.Finding
}

func (r *run) say(format string, args ...any) { fmt.Fprintf(r.out, format+"\n", args...) }

func (r *run) warn(format string, args ...any) { r.say("warning: "+format, args...) }

// Renew renews this host: by the timer's settings if it has any, and otherwise by what its files and processes say.
func (h Host) Renew(how Renewal, out io.Writer) error {
	r, err := h.prepare(how, out)
	if err != nil {
		return err
	}
	if !r.vars.Etcd.IsMember() && !r.vars.Kube.IsControlPlane() {
		return errors.New("this host is neither an etcd member nor a control plane, so it can sign nothing\nhint: run renew.yml")
	}
	if r.installed && !r.Check {
		lock, err := h.lock()
		if err != nil {
			return err
		}
		defer lock.Close()
	}
	if !r.Unattended {
		defer r.nameThePeers()
	}
	return r.fire()
}

func (h Host) prepare(how Renewal, out io.Writer) (*run, error) {
	settings, installed, err := h.home().settings()
	switch {
	case installed && err == nil && how.Places == audit.Places{}:
		return h.withSettings(how, settings, out), nil
	case how.Unattended:
		return nil, cmp.Or(err, fmt.Errorf("there is no %s\nhint: run timer.yml", h.home().path(settingsFile)))
	case installed && err != nil:
		fmt.Fprintf(out, "warning: going by this host's files, and not by its timer: %v\n", err)
	}
	vars, err := audit.Learn(how.Places, h.BinDir)
	return &run{Host: h, Renewal: how, vars: vars, paths: h.machine.paths(vars.Kube), out: out, replaced: replaced{}}, err
}

func (h Host) withSettings(how Renewal, settings Settings, out io.Writer) *run {
	vars, _ := settings.decode()
	return &run{
		Host: h, Renewal: how, installed: true, settings: settings, vars: vars, paths: h.machine.paths(vars.Kube),
		peers: settings.peers(vars.Kube), out: out, replaced: h.home().replaced(),
	}
}

// lock keeps a run by hand from meeting the service's.
func (h Host) lock() (*os.File, error) {
	file, err := os.Open(h.home().path(markFile))
	if err != nil {
		return nil, fmt.Errorf("%w\nhint: run timer.yml", err)
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// fire writes an installed timer's metrics whatever comes of the renewal.
func (r *run) fire() error {
	var files, restarts int
	by := recordedAs
	if !r.Unattended {
		by = cmp.Or(os.Getenv("SUDO_USER"), "root") + " (clustercerts renew)"
	}
	stop := history.Recorder{Path: history.Path(r.BinDir), By: by, Why: "a renewal", Tell: func(entry history.Entry) {
		if r.say("%s", entry.Line()); entry.Action == history.Restarted {
			restarts++
		} else {
			files++
		}
	}}.Start()
	seen := r.machine.look(r.vars)
	failure := r.renew(seen)
	if err := stop(); err != nil {
		r.warn("%v", err)
	}
	if files+restarts > 0 {
		seen = r.lookAgain()
	}
	if len(r.predicted) == 0 {
		r.left = append(r.left, ailingMembers(seen)...)
		r.warnOfStoppedMembers(seen)
	}
	report := r.judge(seen)
	failure = errors.Join(failure, r.undone(report), r.settings.checkOftenEnough())
	if r.Check {
		restarts = len(rules.Filter(r.predicted, func(step outcome.Step) bool { return step.Action == outcome.Restarted }))
		r.say("would change %d files, and restart %d programs", len(r.predicted)-restarts, restarts)
		return failure
	}
	if r.say("changed %d files, restarted %d programs", files, restarts); !r.installed {
		return failure
	}
	return errors.Join(failure, r.home().record(r.settings.MetricsFile, report, failure))
}

func (r *run) judge(seen audit.Observation) audit.Report {
	options, _ := r.settings.Variables.Options()
	return audit.Alone(options.Cluster, r.vars, seen, r.settings.Clients, audit.GatherClients(r.vars, r.settings.Clients))
}

// renew changes every file before it restarts anything: at boot, no restart can succeed until all of them are valid.
func (r *run) renew(seen audit.Observation) error {
	if err := cmp.Or(r.checkOthers(), r.checkNoRotation(seen)); err != nil {
		return err
	}
	r.learnPeers()
	skews := r.machine.askClocks(r.witnesses(seen))
	if err := checkClock(skews); err != nil {
		return err
	}
	r.clockConfirmed = len(skews) > 0
	for _, problem := range seen.Problems {
		r.left = append(r.left, finding.New(finding.NotInspected, string(r.vars.Etcd.Name), "%s", problem))
	}

	var renewed bool
	var after aftermath
	var etcdErr, clientErr, kubeErr error
	if seen.Etcd != nil {
		renewed, etcdErr = r.renewEtcd(r.ownEtcd(seen))
		clientErr = r.renewClients(r.ownEtcd(seen))
	}
	if seen.Kube != nil && r.vars.Kube.IsControlPlane() {
		after, kubeErr = r.renewKube(seen.Kube)
	}
	if seen.Etcd != nil && etcdErr == nil {
		for _, process := range seen.Etcd.Processes {
			etcdErr = errors.Join(etcdErr, r.rollEtcd(r.ownEtcd(seen), process, renewed))
		}
	}
	return errors.Join(etcdErr, clientErr, kubeErr, r.restartKube(after))
}

// predict is check mode's stand-in for the history.
func (r *run) predict(action outcome.Action, subject string, reasons []finding.Finding) {
	step, why := outcome.Step{Action: action, Subject: subject}, ""
	if len(reasons) > 0 {
		step.Reason, why = reasons[0].Code, fmt.Sprintf(" (%s: %s)", reasons[0].Code, reasons[0].Message)
	}
	r.predicted = append(r.predicted, step)
	r.say("would be %s: %s%s", action, subject, why)
}

// noOutage completes the way out of a gate's refusal, whose hint names a variable.
func noOutage(err error) error {
	gates := []finding.Code{finding.QuorumAtRisk, finding.NoReadyPeer, finding.LockUnavailable}
	if refusal, refused := errors.AsType[*finding.Refusal](err); refused && slices.Contains(gates, refusal.Code) {
		return fmt.Errorf("%w\nhint: a host never takes an outage by itself; only renew.yml can be allowed one", err)
	}
	return err
}

// undone includes a CA near its end, since no certificate is ever due that a renewal could not extend.
func (r *run) undone(report audit.Report) error {
	const noticeDays = 90
	hints, isLate := []string{}, func(c audit.Certificate) bool { return c.DaysLeft < noticeDays }
	for _, f := range rules.Filter(report.Findings, func(f audit.Finding) bool { return f.Code == finding.CAExpiring }) {
		endsSoon := func(file audit.File) bool {
			return file.Path == f.Path && slices.ContainsFunc(file.Certificates, isLate)
		}
		if fault := finding.New(f.Code, f.Path, "%s", f.Message); slices.ContainsFunc(report.Hosts[0].Files, endsSoon) {
			r.left = append(r.left, fault)
		} else {
			r.warn("%s", fault)
		}
	}
	if len(r.left) == 0 {
		return nil
	}
	var lines []string
	for _, fault := range r.left {
		if lines = append(lines, fault.String()); !slices.Contains(hints, r.wayOut(fault)) {
			hints = append(hints, r.wayOut(fault))
		}
	}
	return fmt.Errorf("this is left undone:\n%s\nhint: %s", strings.Join(lines, "\n"), strings.Join(hints, "\nhint: "))
}

func (r *run) wayOut(fault finding.Finding) string {
	switch {
	case fault.Code == finding.CAExpiring:
		return "run audit.yml, which names the playbook for each CA"
	case fault.Code == finding.NotYetValid:
		return "this host's clock says " + pki.Date(time.Now()) + "; set it, or if it is right run `clustercerts renew --force`"
	case fault.Code == finding.NoLeader:
		return "run `clustercerts renew` on the other members too, and start those that are stopped"
	case isDamage(fault) && r.Unattended:
		return "run `clustercerts renew` on this host, or renew.yml"
	default:
		return "run renew.yml"
	}
}
