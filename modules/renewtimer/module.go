// Package renewtimer is the renew_timer module.
package renewtimer

import (
	"path/filepath"
	"strings"

	"clustercerts/internal/ansible"
	kubeapply "clustercerts/internal/kube/apply"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/timer"
)

// Module installs or removes the renewal timer.
var Module = ansible.Step("renew_timer", "", run)

// Args are the options.
type Args struct {
	Inventory     timer.Variables    `json:"inventory"`
	ControlPlanes []kubeapply.Survey `json:"control_planes"`
}

// Result is what the module returns.
type Result struct {
	State    string   `json:"state"`
	Schedule string   `json:"schedule,omitempty"`
	Values   []string `json:"values_changed,omitempty"`
}

func run(task *ansible.Task, args Args) (Result, error) {
	binDir, _ := args.Inventory["bin_dir"].(string)
	done, err := timer.Install{
		Host:      timer.On(binDir),
		Variables: args.Inventory, ControlPlanes: kubeapply.Assemble(args.ControlPlanes, nil, nil).Nodes, CheckMode: task.CheckMode,
	}.Run()
	result, diff := Result{State: "absent"}, ansible.Diff{Path: "the renewal timer", Before: strings.Join(done.Changed, "\n") + "\n"}
	if done.Present {
		result, diff.Before, diff.After = Result{State: "present", Schedule: done.Schedule, Values: done.Values}, "", diff.Before
	}
	if len(done.Changed) > 0 {
		task.Diffs = append(task.Diffs, diff)
	}
	task.Warnings = append(task.Warnings, done.Warnings...)
	task.Changed, task.Outcome = len(done.Changed)+len(done.Did) > 0, account(done)
	return result, err
}

func account(done timer.Outcome) (event outcome.Event) {
	for _, path := range rules.Filter(done.Changed, filepath.IsAbs) {
		event.Add(outcome.Changed, path, nil)
	}
	event.Steps = append(event.Steps, done.Did...)
	return event
}
