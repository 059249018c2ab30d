package roll

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/finding"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/report/history"
	"clustercerts/internal/service"
)

// awaitSuccessor waits for a new process that works and serves what is on disk.
func (r restart) awaitSuccessor(oldPID int) error {
	ready := r.component.Ready
	if r.component.Name == kubeplan.ControllerManager {
		ready = r.managerAtWork()
	}
	if err := r.awaitProcess(oldPID, ready); err != nil {
		return finding.Refuse(finding.RestartFailed, "mend what its log shows, and run again",
			"%s was not ready %s after its restart: %v\n%s", r.component.Name, r.Timeout, err, r.component.Log())
	}
	if stale, _ := kubeplan.CheckProcess(r.component.Name, observe.KubeProcess(r.component), nil, time.Now()); len(stale) > 0 {
		return fmt.Errorf("after its restart: %s\nhint: another file is probably mounted over that path; see %s", stale[0],
			r.component.Definition())
	}
	return nil
}

// managerAtWork asks for more than /healthz, which a controller manager passes while it waits for the lease. It starts its
// controllers only once it leads, and ends if they fail. So some leader must renew the lease twice while the new process lives.
func (r restart) managerAtWork() func() error {
	var pid int
	var versions []string
	return func() error {
		process, _ := r.component.Find()
		if process.PID != pid {
			pid, versions = process.PID, nil
		}
		api, unusable := kubelive.LocalAPI(r.Paths)
		if err := r.component.Ready(); err != nil || unusable != nil || kubelive.Flag(process.Args, "leader-elect") == "false" {
			return err
		}
		if versions = slices.Compact(append(versions, api.ManagerLease())); versions[0] != "" && len(versions) < 3 {
			return errors.New("no controller manager holds the lease")
		}
		return nil
	}
}

// handLeaseOn spares the cluster the rest of the lease, in which no controller would run. If it fails, that only takes longer.
func (r restart) handLeaseOn() {
	if api, err := kubelive.LocalAPI(r.Paths); err == nil {
		api.ReleaseManagerLease()
	}
}

// awaitPods holds the next restart up until this node serves again, if its kubelet is a new one.
func (r restart) awaitPods(pods kubelive.ReadyPods, kubelet service.Process) error {
	if now, _ := r.kubelet.Find(); now.PID == kubelet.PID || kubelet.PID == 0 {
		return nil
	}
	if err := pods.Await(r.Timeout); err != nil {
		return finding.Refuse(finding.PodsUnready, "see why with kubectl describe pod, and run again",
			"%s after the kubelet's restart, pods that were Ready before it are %v", r.Timeout, err)
	}
	return nil
}

func (r restart) awaitProcess(oldPID int, ready func() error) error {
	// One more than it should take: in a recovery, a program may crash while what it needs is still starting.
	kubeletRestarts, lastSeen := 2, time.Now()
	if oldPID == 0 {
		lastSeen = time.Time{}
	}
	return kubelive.Await(r.Timeout, func() error {
		process, running := r.component.Find()
		if running && process.PID != oldPID {
			lastSeen = time.Now()
			return ready()
		}
		if r.component.Name != kubeplan.Kubelet && kubeletRestarts > 0 && time.Since(lastSeen) > backOffTime && r.endBackOff() {
			kubeletRestarts, lastSeen = kubeletRestarts-1, time.Now().Add(backOffTime)
		}
		return errors.New("no new process has started")
	})
}

// endBackOff restarts the kubelet, which otherwise waits up to five minutes to start a container that keeps ending.
func (r restart) endBackOff() bool {
	process, running := r.kubelet.Find()
	if running && time.Since(process.Started) < backOffTime || !r.kubeletCanStart() || !kubelive.KubeletWanted() {
		return false
	}
	if kubelive.RestartKubelet() != nil {
		return false
	}
	history.Restart(kubeplan.Kubelet, finding.One(finding.NotRunning, r.component.Name, "it was holding %s back", r.component.Name))
	r.Warn("the kubelet was restarted too, because it was holding %s back", r.component.Name)
	return true
}
