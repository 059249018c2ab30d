package live

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/service"
)

const commandTime = 30 * time.Second

var kubeletUnit = service.Unit{Name: kubeplan.Kubelet}

// RestartKubelet has systemd start it anew, whether or not it runs.
func RestartKubelet() error {
	ctx, cancel := context.WithTimeout(context.Background(), commandTime)
	defer cancel()
	return kubeletUnit.Restart(ctx)
}

// Stop ends a static pod's process, which may be none, so that the kubelet starts another. It is killed after drain.
func (c Component) Stop(process service.Process, drain time.Duration) error {
	if process.PID == 0 {
		return nil
	}
	handle, err := os.FindProcess(process.PID)
	if err != nil {
		return err
	}
	// For this long it keeps serving on purpose, until load balancers have noticed.
	delay, _ := time.ParseDuration(Flag(process.Args, "shutdown-delay-duration"))
	deadline := time.Now().Add(delay + drain)
	for err = handle.Signal(syscall.SIGTERM); err == nil && time.Now().Before(deadline); err = handle.Signal(syscall.Signal(0)) {
		time.Sleep(20 * time.Millisecond)
	}
	if err == nil {
		err = handle.Kill()
	}
	if err != nil && !errors.Is(err, os.ErrProcessDone) {
		return fmt.Errorf("cannot end %s (process %d): %w\nhint: run with --become", c.Name, process.PID, err)
	}
	return nil
}

// StoppedPods lists the static pods of the control plane that have a manifest and no process.
func (c Component) StoppedPods() []string {
	var stopped []string
	for _, name := range kubeplan.Components {
		pod := Component{Name: name, Paths: c.Paths}
		if _, running := pod.Find(); name != kubeplan.Kubelet && pod.Installed() && !running {
			stopped = append(stopped, name)
		}
	}
	return stopped
}

// KubeletWanted reports whether systemd runs the kubelet or has been trying to.
func KubeletWanted() bool {
	return !slices.Contains([]string{"", "inactive", "unknown"}, kubeletUnit.State(context.Background()))
}

// Await calls check until it passes or the time is up, and returns its last answer.
func Await(limit time.Duration, check func() error) error {
	const pause = 500 * time.Millisecond
	for deadline := time.Now().Add(limit); ; time.Sleep(pause) {
		if err := check(); err == nil || !time.Now().Before(deadline) {
			return err
		}
	}
}
