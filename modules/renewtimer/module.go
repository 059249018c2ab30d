// Package renewtimer is the renew_timer module.
package renewtimer

import (
	"path/filepath"
	"strings"

	"clustercerts/internal/ansible"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/outcome"
	"clustercerts/internal/plan"
	"clustercerts/internal/timer"
)

// Module installs or removes the renewal timer.
var Module = ansible.Define(ansible.Doc{
	Name:    "renew_timer",
	Summary: "Install or remove the systemd timer with which a host renews its own certificates",
	Description: []string{
		"The work of the renew_timer role. It stores this program and the host's variables, writes the units, and runs the service once.",
		"Check mode predicts that run. It fails if that run does, and refuses to install the timer beside Kubespray's auto_renew_certificates.",
		"With renew_timer_state set to absent, and on a host that is neither a member nor a control plane, it removes all of that.",
	},
	Diff: "Lists the files that are written or removed.",
	Examples: `- name: Install the timer
  clustercerts.kubespray.renew_timer:
    control_planes: "{{ groups.kube_control_plane | map('extract', hostvars, ['looked', 'survey']) }}"
`,
}, run)

// Args are the options.
type Args struct {
	Inventory     timer.Variables    `json:"inventory" doc:"The host's variables. The action plugin sets this."`
	ControlPlanes []kubefiles.Survey `json:"control_planes" doc:"From kube_survey, for every control plane. The timer needs their addresses."`
}

// Result is what the module returns.
type Result struct {
	State    string   `json:"state" doc:"present or absent."`
	Schedule string   `json:"schedule,omitempty" doc:"When it runs on this host, besides at boot."`
	Values   []string `json:"values_changed,omitempty" doc:"Each of the timer's settings that changes, with its old and new value."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	binDir, _ := args.Inventory["bin_dir"].(string)
	done, err := timer.Install{
		Host:      timer.On(binDir),
		Variables: args.Inventory, ControlPlanes: kubefiles.Assemble(args.ControlPlanes, nil, nil).Nodes, CheckMode: task.CheckMode,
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
	for _, path := range plan.Filter(done.Changed, filepath.IsAbs) {
		event.Add(outcome.Changed, path, nil)
	}
	event.Steps = append(event.Steps, done.Did...)
	return event
}
