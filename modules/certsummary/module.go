// Package certsummary is the cert_summary module.
package certsummary

import (
	"encoding/json"
	"errors"

	"clustercerts/internal/ansible"
	"clustercerts/internal/release"
	"clustercerts/internal/report/outcome"
)

// Module says what a run did. The action plugin fills in every option, prints the lines and writes the file.
var Module = ansible.Step("cert_summary", "", run)

// Args are the options.
type Args struct {
	// One string, as a long job on a large fleet has more entries than a list may.
	Journal       *ansible.Packed[[]entry] `json:"journal"`
	Cluster       ansible.Verbatim         `json:"cluster"`
	Lost          []string                 `json:"lost"`
	CutShort      bool                     `json:"cut_short" default:"false"`
	FailIfPending bool                     `json:"certs_fail_if_pending" default:"false"`
}

// entry has the event as its host sent it.
type entry struct {
	outcome.Entry
	Module, Outcome string
}

// Result is what the module returns.
type Result struct {
	Status outcome.Status `json:"status"`
	Lines  []string       `json:"lines"`
	File   string         `json:"file,omitempty"`
}

func run(task *ansible.Task, args Args) (Result, error) {
	whole := outcome.Run{Lost: args.Lost, CheckMode: task.CheckMode, CutShort: args.CutShort, Now: task.Now}
	if args.Journal != nil {
		for _, noted := range args.Journal.Value {
			whole.Entries = append(whole.Entries, noted.opened())
		}
	}
	result := whole.Result()
	result.Cluster, result.Release = string(args.Cluster), release.Name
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
	if e.Event = event.Value; e.Module != "certs_plan" && e.Module != "certs_sign" {
		e.Event.Plan, e.Event.Audit, e.Event.Dependents = nil, nil, nil
	}
	return e.Entry
}
