package timer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"clustercerts/internal/audit"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/history"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/plan"
)

// Host is where a timer is, or would be.
type Host struct {
	BinDir string
	// UnitDir is /etc/systemd/system.
	UnitDir string
}

// On is the machine that this runs on.
func On(binDir string) Host { return Host{BinDir: binDir, UnitDir: "/etc/systemd/system"} }

func (h Host) home() Home { return HomeIn(h.BinDir) }

const (
	recordedAs  = "the timer"
	endOfTotals = " programs\n"
)

type run struct {
	vars  audit.Settings
	paths inventory.KubePaths
	peers []string
	out   io.Writer

	clockConfirmed bool
	// left are the faults that fail the run, once all that can be done is done.
	left []string
}

func (r *run) warn(format string, args ...any) { fmt.Fprintf(r.out, "warning: "+format+"\n", args...) }

// Run is one firing of the timer. It writes the metrics whatever comes of it.
func (h Host) Run(out io.Writer) error {
	settings, installed, err := h.home().settings()
	if !installed && err == nil {
		err = fmt.Errorf("there is no %s\nhint: run timer.yml", h.home().path(settingsFile))
	}
	if err != nil {
		return err
	}
	vars, err := settings.decode()
	if err != nil {
		return fmt.Errorf("%s: %w\nhint: run timer.yml", h.home().path(settingsFile), err)
	}
	lock, err := h.lock()
	if err != nil {
		return err
	}
	defer lock.Close()

	r := &run{vars: vars, paths: vars.Kube.Paths(), peers: settings.peers(vars.Kube), out: out}
	counts, failure := map[bool]int{}, h.checkAlone()
	stop := history.Recorder{Path: history.Path(h.BinDir), By: recordedAs, Why: "a renewal", Tell: func(entry history.Entry) {
		counts[entry.Action == history.Restarted]++
		fmt.Fprintln(out, entry.Line())
	}}.Start()
	seen := audit.Gather(context.Background(), vars)
	if failure == nil {
		failure = r.renew(seen)
	}
	if err := stop(); err != nil {
		r.warn("%v", err)
	}
	if len(counts) > 0 {
		seen = audit.Gather(context.Background(), vars)
	}
	report := audit.Alone(vars, seen)
	if failure != nil && strings.Contains(failure.Error(), "_allow_outage") {
		failure = fmt.Errorf("%w\nhint: the timer itself never takes an outage; give that variable to renew.yml", failure)
	}
	failure = errors.Join(failure, r.undone(report), settings.checkOftenEnough())
	fmt.Fprintf(out, "changed %d files, restarted %d"+endOfTotals, counts[false], counts[true])
	return errors.Join(failure, h.home().writeMetrics(settings.MetricsFile, report, failure == nil))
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

// renew changes every file before it restarts anything: at boot, no restart can succeed until all of them are valid.
func (r *run) renew(seen audit.Observation) error {
	if err := checkNoRotation(seen); err != nil {
		return err
	}
	skews := askClocks(r.witnesses(seen))
	if err := checkClock(skews); err != nil {
		return err
	}
	r.clockConfirmed, r.left = len(skews) > 0, seen.Problems

	own := etcdpki.Host{Name: string(r.vars.Etcd.Name), Vars: r.vars.Etcd, Report: seen.Etcd, InPlay: true}
	var renewed bool
	var round kubepki.Round
	var etcdErr, kubeErr error
	if seen.Etcd != nil {
		renewed, etcdErr = r.renewEtcd(own)
	}
	if seen.Kube != nil && r.vars.Kube.IsControlPlane() {
		round, kubeErr = r.renewKube(seen.Kube)
	}
	if seen.Etcd != nil && etcdErr == nil {
		for _, process := range seen.Etcd.Processes {
			etcdErr = errors.Join(etcdErr, r.rollEtcd(own, process, renewed))
		}
	}
	return errors.Join(etcdErr, kubeErr, r.restartKube(round))
}

func checkNoRotation(seen audit.Observation) error {
	if seen.Etcd != nil && seen.Etcd.Dir.Next.Cert.Exists {
		return finding.Refuse(finding.RotationOpen, "finish it with rotate_etcd_ca.yml",
			"standing aside: a rotation of etcd's CA is under way")
	}
	if seen.Kube != nil && seen.Kube.Materials[kubepki.RotationFile].Rotation != nil {
		return finding.Refuse(finding.RotationOpen, "finish it with rotate_kube_ca.yml",
			"standing aside: a rotation of Kubernetes' CAs is under way")
	}
	return nil
}

// undone includes a CA near its end, since no certificate is ever due that a renewal could not extend.
func (r *run) undone(report audit.Report) error {
	const noticeDays = 90
	hint, isLate := "run renew.yml", func(c audit.Certificate) bool { return c.DaysLeft < noticeDays }
	for _, fault := range plan.Filter(report.Findings, func(f audit.Finding) bool { return f.Code == finding.CAExpiring }) {
		endsSoon := func(file audit.File) bool {
			return file.Path == fault.Path && slices.ContainsFunc(file.Certificates, isLate)
		}
		if line := finding.New(fault.Code, fault.Path, "%s", fault.Message).String(); slices.ContainsFunc(report.Hosts[0].Files, endsSoon) {
			r.left, hint = append(r.left, line), "run audit.yml, which names the playbook for each"
		} else {
			r.warn("%s", line)
		}
	}
	if len(r.left) == 0 {
		return nil
	}
	return fmt.Errorf("the timer cannot mend this:\n%s\nhint: %s", strings.Join(r.left, "\n"), hint)
}
