// Package certsummary is the cert_summary module.
package certsummary

import (
	"encoding/json"
	"errors"
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/outcome"
)

// Module says what a run did.
var Module = ansible.Define(ansible.Doc{
	Name:    "cert_summary",
	Summary: "Say in a few lines what the clustercerts tasks of this run did",
	Description: []string{
		"The action plugin fills in every option, prints the lines and writes certs_result_file.",
		"It runs on the controller if there is a binary for that, and otherwise on the task's host.",
	},
	Examples: `- name: Summary
  clustercerts.kubespray.cert_summary:
  run_once: true
`,
}, run)

// Args are the options.
type Args struct {
	// One string, as a long job on a large fleet has more entries than a list may.
	Journal       *ansible.Packed[[]entry] `json:"journal" doc:"The tasks so far."`
	Lost          []string                 `json:"lost" doc:"The hosts that have dropped out of the play."`
	CutShort      bool                     `json:"cut_short" default:"false" doc:"Whether the playbook ended before its summary."`
	FailIfPending bool                     `json:"certs_fail_if_pending" default:"false" doc:"In check mode, fail if a real run would change anything."`
}

// entry has the event as its host sent it.
type entry struct {
	outcome.Entry
	Module, Outcome string
}

// Result is what the module returns.
type Result struct {
	Status outcome.Status `json:"status" doc:"One of unchanged, changed, pending, unfinished, waiting and failed."`
	Lines  []string       `json:"lines" doc:"The closing lines."`
	File   string         `json:"file,omitempty" doc:"The text of the result file. The action plugin takes it out."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	whole := outcome.Run{Lost: args.Lost, CheckMode: task.CheckMode, CutShort: args.CutShort, Now: task.Now}
	if args.Journal != nil {
		for _, noted := range args.Journal.Value {
			whole.Entries = append(whole.Entries, noted.opened())
		}
	}
	result := whole.Result()
	file, err := json.MarshalIndent(result, "", "  ")
	if args.FailIfPending && result.Status == outcome.Pending {
		err = errors.New("something is pending, and certs_fail_if_pending is set\nhint: run the same playbook without --check")
	}
	for _, entry := range whole.Entries {
		if plan := entry.Event.Plan; plan != nil && plan.Undone != nil {
			err = plan.Undone
		}
	}
	if result.Verdict != "" {
		result.Lines = []string{} // The audit has printed its own.
	}
	return Result{Status: result.Status, Lines: result.Lines, File: string(file) + "\n"}, err
}

// opened does not let one host's damaged reply cost the summary of the others.
func (e entry) opened() outcome.Entry {
	var event ansible.Packed[outcome.Event]
	if e.Outcome != "" && event.UnmarshalText([]byte(e.Outcome)) != nil {
		e.Warnings = append(e.Warnings, e.Host+" did not say what it changed")
		return e.Entry
	}
	// Any worker runs the other modules, and it speaks only for itself.
	if e.Event = event.Value; !slices.Contains([]string{"etcd_plan", "kube_plan", "cert_report"}, e.Module) {
		e.Event.Plan, e.Event.Audit = nil, nil
	}
	return e.Entry
}
