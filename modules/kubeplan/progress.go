package kubeplan

import (
	"fmt"
	"maps"
	"slices"

	"clustercerts/internal/kubepki"
)

// Progress tells the role which of its steps this round needs, so that it skips none.
type Progress struct {
	Title    string   `json:"title" doc:"What the round is called in the output."`
	Steps    []string `json:"steps" doc:"The files of the role's tasks/steps to run, in order."`
	Wait     int      `json:"wait" doc:"How many seconds the step wait takes."`
	Summary  []string `json:"summary" doc:"What this round does and, in the first, what the later ones will."`
	Previous []string `json:"previous" doc:"The option of that name for the next round. It is empty if there is none."`
}

func (r Result) progress(round kubepki.Round, previous []string, checkMode bool) Progress {
	progress := Progress{
		Title: "Carry the plan out", Steps: r.steps(round, checkMode), Wait: int(round.Wait.Seconds()),
		Summary: append([]string{}, round.Summary...), Previous: []string{},
	}
	if round.Again {
		progress.Title = fmt.Sprintf("Step %d. %s", len(previous)+1, round.Summary[0])
		progress.Previous = slices.Concat(previous, []string{round.Phase})
	}
	return progress
}

func (r Result) steps(round kubepki.Round, checkMode bool) []string {
	steps, hosts := []string{}, slices.Collect(maps.Values(r.Hosts))
	for _, step := range []struct {
		name   string
		needed bool
	}{
		{"show", round.Again && len(round.Summary) > 1},
		{"request", !checkMode && slices.ContainsFunc(hosts, func(h Host) bool { return h.Issues })},
		{"request_on_controller", !checkMode && r.Controller != nil && r.Controller.Issues},
		{"sign_outside", !checkMode && r.Outside != nil},
		{"sign", !checkMode && len(r.Batches) > 0},
		{"install", slices.ContainsFunc(hosts, func(h Host) bool { return h.Changes != nil })},
		{"restart_control_planes", len(r.Restarts) > 0},
		{"restart_workers", r.WorkerWaves > 0},
		{"install_on_controller", r.Controller != nil},
		{"check", slices.ContainsFunc(hosts, func(h Host) bool { return h.Check != nil })},
		{"wait", round.Again && round.Wait > 0},
		{"fail", r.Undone != ""},
	} {
		if step.needed && r.Pending {
			steps = append(steps, step.name)
		}
	}
	return steps
}
