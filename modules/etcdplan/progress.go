package etcdplan

import (
	"slices"

	"clustercerts/internal/etcdpki"
	"clustercerts/internal/job"
	"clustercerts/internal/outcome"
)

// Progress tells the role which of its steps this round needs, so that it skips none.
type Progress struct {
	Title  string   `json:"title" doc:"What the round is called in the output."`
	Steps  []string `json:"steps" doc:"The files of the role's tasks/steps to run, in order."`
	Phases []string `json:"phases" doc:"The value of previous for the next round, if there is one."`
	Rounds int      `json:"rounds" doc:"The value of rounds for it."`
}

func (r Result) progress(previous []string, total int, checkMode bool) Progress {
	progress := Progress{Title: outcome.Title(r.Phase, len(previous)+1, total), Steps: []string{}, Phases: []string{}}
	signs := (r.Batch != nil || r.OutsideBatch != nil) && !checkMode
	anyClient := func(is func(Client) bool) bool { return slices.ContainsFunc(r.Clients, is) }
	for _, step := range []struct {
		name   string
		needed bool
	}{
		{"show", r.Pending && len(previous) == 0 && len(r.Summary) > 0},
		{"prepare", len(r.Orders) > 0 || signs},
		{"prepare_clients", signs && anyClient(func(c Client) bool { return c.Asks })},
		{"sign", signs && r.Batch != nil},
		{"sign_outside", signs && r.OutsideBatch != nil},
		{"try_one_member", r.First != "" && !checkMode},
		{"install", signs && len(r.Orders) > 0},
		{"install_clients", anyClient(func(c Client) bool { return c.Order != nil })},
		{"revive", len(r.Revivals) > 0},
		{"restart_members", len(r.Restarts) > 0},
		{"restart_api_servers", len(r.APIServers) > 0},
		{"check", len(r.Checks) > 0},
		{"check_clients", anyClient(func(c Client) bool { return c.Check != nil })},
		{"fail", r.Undone != ""},
		{"next_phase", r.Again},
	} {
		if step.needed {
			progress.Steps = append(progress.Steps, step.name)
		}
	}
	if r.Again {
		progress.Phases, progress.Rounds = slices.Concat(previous, []string{r.Phase}), total
	}
	return progress
}

func outlook(cluster etcdpki.Cluster, plan etcdpki.Plan, goal job.Goal) *outcome.Plan {
	seen := plan.Outlook(job.Etcd, cluster.Now(), goal)
	plan.EachCertificate(cluster, seen.Count)
	switch {
	case !plan.Pending():
		seen.Notes = plan.Summary
	case goal.DryRun && len(plan.Rounds) > 1:
		seen.Notes = slices.Concat([]string{"The whole job, as rehearsed:"}, plan.Rounds)
	}
	return seen
}
