// Package kuberoll restarts the kubelet and the static pods of this host, behind their gates and locks.
package kuberoll

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/history"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

const (
	// reloadTime is ample for an API server to notice a new serving certificate.
	reloadTime = 10 * time.Second
	// startTime is how long a young process may take to get ready before it counts as stuck.
	startTime = time.Minute
	// backOffTime is longer than the kubelet's first pause before it starts a container again.
	backOffTime = 15 * time.Second
)

// Restart restarts one component if it has not loaded its files. The fields are kube_restart's options.
type Restart struct {
	Component             string
	Paths                 inventory.KubePaths
	Files, Peers          []string
	Port, Replaces        int
	WillChange, Recover   bool
	AllowOutage           bool
	BackupPrefix, Etcdctl string
	Timeout               time.Duration
	CheckMode             bool
	Warn                  func(format string, args ...any)
}

// The states in which a restart leaves a component. Pending is stale, with nothing that would start it again.
const (
	Current    = "current"
	Restarted  = "restarted"
	NotRunning = "not_running"
	Pending    = "pending"
)

// Result is what became of the component.
type Result struct {
	State   string
	Reasons []finding.Finding
	// Changed is set once the process was ended, even if no other came.
	Changed bool
	PID     int
}

type restart struct {
	Restart
	component, kubelet kube.Component
}

// Run waits until the new process is ready.
func (options Restart) Run() (Result, error) {
	r := restart{
		Restart:   options,
		component: kube.Component{Name: options.Component, Paths: options.Paths},
		kubelet:   kube.Component{Name: kubepki.Kubelet, Paths: options.Paths},
	}
	run := r.run
	if r.Component == kubepki.KubeadmEtcd {
		run = r.rollEtcd
	}
	result, err := run()
	process, _ := r.component.Find()
	result.PID = process.PID
	return result, err
}

func (r restart) run() (Result, error) {
	name := r.component.Name
	reasons, err := r.reasons()
	result := Result{State: Current, Reasons: reasons}
	old, running := r.component.Find()
	switch {
	case err != nil:
		return result, err
	case !running && (len(reasons) == 0 || !r.startable()):
		r.Warn("%s is not running; it will load its files when it starts", name)
		return Result{State: NotRunning}, nil
	case len(reasons) == 0:
		return result, nil
	case !r.startable():
		r.warnUnstartable()
		result.State = Pending
		return result, nil
	case name == kubepki.APIServer:
		return r.runInTurn(old, reasons)
	}
	return r.replace(old, reasons)
}

func (r restart) replace(old service.Process, reasons []finding.Finding) (Result, error) {
	result := Result{State: Pending, Reasons: reasons}
	if err := r.checkKubelet(); err != nil {
		return result, err
	}
	result.Changed = true
	if !r.CheckMode {
		history.Restart(r.component.Name, reasons)
		if err := r.component.Stop(old); err != nil {
			return result, err
		}
		if err := r.awaitSuccessor(old.PID); err != nil {
			return result, err
		}
	}
	result.State = Restarted
	return result, nil
}

// reasons returns none for a component that is current, or that is down and to be left so.
func (r restart) reasons() ([]finding.Finding, error) {
	var files []state.File
	for _, path := range r.Files {
		file, _, err := observe.File(path)
		if err != nil {
			return nil, err
		}
		if r.CheckMode && r.WillChange {
			file.Modified = time.Now()
		} else if !file.Exists {
			return nil, fmt.Errorf("refusing to restart %s: %s does not exist\nhint: put it back first", r.component.Name, path)
		}
		files = append(files, file)
	}
	var stale, doubts []finding.Finding
	var process state.KubeProcess
	_ = kube.Await(r.patience(reloadTime), func() error {
		if stale, doubts, process = nil, nil, observe.KubeProcess(r.component); process.PID != 0 {
			stale, doubts = kubepki.CheckProcess(r.component.Name, process, files, time.Now())
		}
		if len(stale) == 1 && stale[0].Code == finding.SerialDiffers {
			return errors.New("it may yet reload")
		}
		return nil
	})
	if process.PID != 0 && process.PID == r.Replaces {
		stale = append(stale, finding.New(finding.Rotated, r.Component, "it holds something that is being replaced"))
	}
	if len(stale) == 0 && r.Recover {
		stale = r.faults(process)
	}
	if len(stale) == 0 {
		for _, doubt := range doubts {
			r.Warn("%s", doubt)
		}
	}
	return stale, nil
}

// faults are the reasons that only recovery acts on.
func (r restart) faults(process state.KubeProcess) []finding.Finding {
	name := r.component.Name
	switch {
	case process.PID == 0:
		return []finding.Finding{{Code: finding.NotRunning, Path: name, Message: "it is not running"}}
	case name == kubepki.Kubelet:
		if down := r.kubelet.StoppedPods(); len(down) > 0 && time.Since(process.Started) > backOffTime {
			return []finding.Finding{
				{Code: finding.NotRunning, Path: strings.Join(down, ", "), Message: "the kubelet is holding it back after crashes"},
			}
		}
	default:
		if err := kube.Await(r.patience(max(reloadTime, startTime-time.Since(process.Started))), r.component.Ready); err != nil {
			return []finding.Finding{{Code: finding.NotReady, Path: name, Message: err.Error()}}
		}
	}
	return nil
}

// patience is none in check mode, where nothing has changed that is worth waiting for.
func (r restart) patience(wait time.Duration) time.Duration {
	if r.CheckMode {
		return 0
	}
	return min(wait, r.Timeout)
}

// startable reports whether the component would come back. A kubelet that someone stopped stays stopped.
func (r restart) startable() bool {
	if !r.component.Installed() {
		return false
	}
	_, running := r.kubelet.Find()
	if r.component.Name == kubepki.Kubelet || r.Recover {
		return kube.KubeletWanted() && (r.component.Name == kubepki.Kubelet || running || r.kubeletCanStart())
	}
	return running
}

func (r restart) warnUnstartable() {
	r.Warn("%s needs a restart, but nothing would start it again: that takes %s and a running kubelet", r.component.Name,
		r.component.Definition())
}

func (r restart) kubeletCanStart() bool {
	login, err := observe.Kubeconfig(r.kubelet.Definition())
	return err == nil && login.Usable(time.Now())
}

func (r restart) checkKubelet() error {
	if r.component.Name != kubepki.Kubelet || r.CheckMode || r.kubeletCanStart() {
		return nil
	}
	return finding.Refuse(finding.KubeletWouldFail, "run kube_certs.yml",
		"refusing to restart the kubelet: the certificate of %s is expired or unusable, so it would not start", r.kubelet.Definition())
}

// awaitSuccessor waits for a new process that is ready and serves what is on disk.
func (r restart) awaitSuccessor(oldPID int) error {
	if err := r.awaitProcess(oldPID, r.component.Ready); err != nil {
		return fmt.Errorf("%s was not ready %s after its restart: %w\n%s\nhint: read its log in /var/log/pods, or the "+
			"kubelet's journal, then run again",
			r.component.Name, r.Timeout, err, kube.KubeletJournal())
	}
	if stale, _ := kubepki.CheckProcess(r.component.Name, observe.KubeProcess(r.component), nil, time.Now()); len(stale) > 0 {
		return fmt.Errorf("after its restart: %s\nhint: another file is probably mounted over that path; see %s", stale[0],
			r.component.Definition())
	}
	return nil
}

func (r restart) awaitProcess(oldPID int, ready func() error) error {
	lastSeen := time.Now()
	if oldPID == 0 {
		lastSeen = time.Time{}
	}
	return kube.Await(r.Timeout, func() error {
		process, running := r.component.Find()
		if running && process.PID != oldPID {
			lastSeen = time.Now()
			return ready()
		}
		if r.component.Name != kubepki.Kubelet && time.Since(lastSeen) > backOffTime && r.endBackOff() {
			lastSeen = time.Now().Add(backOffTime)
		}
		return errors.New("no new process has started")
	})
}

// endBackOff restarts the kubelet, which otherwise waits up to five minutes to start a container that keeps ending.
func (r restart) endBackOff() bool {
	process, running := r.kubelet.Find()
	if running && time.Since(process.Started) < backOffTime || !r.kubeletCanStart() || !kube.KubeletWanted() {
		return false
	}
	if r.kubelet.Stop(process) != nil {
		return false
	}
	history.Restart(kubepki.Kubelet, finding.One(finding.NotRunning, r.component.Name, "it was holding %s back", r.component.Name))
	r.Warn("the kubelet was restarted too, because it was holding %s back", r.component.Name)
	return true
}
