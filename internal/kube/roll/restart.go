// Package roll restarts the kubelet and the static pods of this host, behind their gates and locks.
package roll

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/report/history"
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
	// drainTime lets requests in flight finish. An API server would wait a minute for open watches, serving nobody.
	drainTime = 10 * time.Second
	// loneDrainTime is for a cluster's only API server, whose drain is part of the outage.
	loneDrainTime = 2 * time.Second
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
	Runtime               kubelive.Runtime
	NewPod                bool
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
	component, kubelet kubelive.Component
}

// Run waits until the new process is ready.
func (options Restart) Run() (Result, error) {
	r := restart{
		Restart:   options,
		component: kubelive.Component{Name: options.Component, Paths: options.Paths},
		kubelet:   kubelive.Component{Name: kubeplan.Kubelet, Paths: options.Paths},
	}
	run := r.run
	if r.Component == kubeplan.KubeadmEtcd {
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
	}
	if err := r.checkFit(running); err != nil {
		return Result{State: Pending, Reasons: reasons}, err
	}
	if name == kubeplan.APIServer {
		return r.runInTurn(old, reasons)
	}
	return r.replace(old, reasons)
}

func (r restart) replace(old service.Process, reasons []finding.Finding) (Result, error) {
	result := Result{State: Pending, Reasons: reasons, Changed: true}
	if !r.CheckMode {
		// Ending a container may take a restart of the kubelet too.
		kubelet, _ := r.kubelet.Find()
		pods := kubelive.NoteReadyPods(r.Paths)
		sandboxes, err := r.sandboxes()
		if err != nil {
			return Result{State: Pending, Reasons: reasons}, err
		}
		history.Restart(r.component.Name, reasons)
		if err := r.stop(old); err != nil {
			return result, err
		}
		if err := r.Runtime.Remove(sandboxes); err != nil {
			r.Warn("%s restarts in its old pod, with the old resolv.conf: %v", r.component.Name, err)
		}
		if r.component.Name == kubeplan.ControllerManager && old.PID != 0 {
			r.handLeaseOn()
		}
		if err := r.awaitSuccessor(old.PID); err != nil {
			return result, err
		}
		if err := r.awaitPods(pods, kubelet); err != nil {
			return result, err
		}
	}
	result.State = Restarted
	return result, nil
}

func (r restart) stop(process service.Process) error {
	if r.component.Name == kubeplan.Kubelet {
		return kubelive.RestartKubelet()
	}
	containers, drain := r.Runtime.Containers(process), drainTime
	if r.component.Name == kubeplan.APIServer && r.isAlone() {
		drain = loneDrainTime
	}
	if err := r.component.Stop(process, drain); err != nil {
		return err
	}
	r.Runtime.Forget(containers)
	return nil
}

func (r restart) sandboxes() (found []string, err error) {
	if !r.NewPod || r.component.Name == kubeplan.Kubelet {
		return nil, nil
	}
	if found, err = r.Runtime.Sandboxes(r.component); err != nil {
		err = fmt.Errorf("refusing to restart %s, whose pod cannot be found: %w\nhint: mend crictl or the container runtime",
			r.component.Name, err)
	}
	return found, err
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
	_ = kubelive.Await(r.patience(reloadTime), func() error {
		if stale, doubts, process = nil, nil, observe.KubeProcess(r.component); process.PID != 0 {
			stale, doubts = kubeplan.CheckProcess(r.component.Name, process, files, time.Now())
		}
		if len(stale) == 1 && stale[0].Code == finding.SerialDiffers {
			return errors.New("it may yet reload")
		}
		return nil
	})
	if process.PID != 0 && process.PID == r.Replaces {
		replaced := finding.New(finding.Rotated, r.Component, "it holds something that is being replaced")
		stale = append(stale, append(kubeplan.CheckMemory(process, 0, time.Now()), replaced)[0])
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
	case name == kubeplan.Kubelet:
		if down := r.kubelet.StoppedPods(); len(down) > 0 && time.Since(process.Started) > backOffTime {
			return []finding.Finding{
				{Code: finding.NotRunning, Path: strings.Join(down, ", "), Message: "the kubelet is holding it back after crashes"},
			}
		}
	default:
		if err := kubelive.Await(r.patience(max(reloadTime, startTime-time.Since(process.Started))), r.component.Ready); err != nil {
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
	if r.component.Name == kubeplan.Kubelet || r.Recover {
		return kubelive.KubeletWanted() && (r.component.Name == kubeplan.Kubelet || running || r.kubeletCanStart())
	}
	return running
}

func (r restart) warnUnstartable() {
	r.Warn("%s needs a restart, but nothing would start it again: that takes %s and a running kubelet", r.component.Name,
		r.component.Definition())
}
