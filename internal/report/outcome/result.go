package outcome

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/finding"
)

// Version is that of the result file. It changes only when a field goes or changes its meaning.
const Version = 1

// Status is how a run ended.
type Status string

// The statuses, each of which overrides those after it.
const (
	Failed     Status = "failed"
	Waiting    Status = "waiting"
	Unfinished Status = "unfinished"
	Pending    Status = "pending"
	Done       Status = "changed"
	Unchanged  Status = "unchanged"
)

// Entry is one task on one host, as the controller saw it.
type Entry struct {
	Host     string
	Changed  bool
	Warnings []string
	// Failure is the task's message, if it failed.
	Failure string
	Refusal finding.Code
	Event   Event
}

// Run is all that is known of one run.
type Run struct {
	Entries []Entry
	// Lost are the hosts that have dropped out of the play.
	Lost      []string
	CheckMode bool
	// CutShort is set when the playbook ended before its summary.
	CutShort bool
	Now      time.Time
}

// Result is the result file.
type Result struct {
	Version     int            `json:"version"`
	Cluster     string         `json:"cluster"`
	Release     string         `json:"release"`
	Status      Status         `json:"status"`
	CheckMode   bool           `json:"check_mode"`
	Time        time.Time      `json:"time"`
	Lines       []string       `json:"lines"`
	Totals      map[Action]int `json:"totals"`
	Steps       []Step         `json:"steps"`
	Refused     []Refusal      `json:"refused"`
	StillWorks  []Remnant      `json:"still_works"`
	SecondPass  string         `json:"second_pass,omitempty"`
	Connections int            `json:"connections_checked"`
	Evicted     int            `json:"pods_evicted"`
	Dependents  []Dependent    `json:"dependents"`
	Failures    []Failure      `json:"failures"`
	Warnings    []string       `json:"warnings"`
	NextExpiry  *Expiry        `json:"next_expiry"`
	Verdict     string         `json:"audit_verdict,omitempty"`

	notes []string
	// left is the time to NextExpiry, by the cluster's clock.
	left time.Duration
}

// Failure is one host's.
type Failure struct {
	Host    string       `json:"host"`
	Reason  finding.Code `json:"reason"`
	Message string       `json:"message"`
}

// isUnplanned is false for a stop at which a job waits for the operator, and from which the same command goes on.
func (f Failure) isUnplanned() bool {
	return !slices.Contains([]finding.Code{finding.Waiting, finding.DependentsRemain, finding.PluginRestartNeeded}, f.Reason)
}

// Result adds the run up.
func (r Run) Result() Result {
	result := Result{
		Version: Version, CheckMode: r.CheckMode, Time: r.Now.UTC().Truncate(time.Second), Steps: r.steps(), Failures: r.failures(),
		Totals: map[Action]int{Issued: 0, Renewed: 0, Changed: 0, Restarted: 0}, Warnings: []string{}, Refused: []Refusal{},
		Dependents: []Dependent{},
	}
	for _, step := range result.Steps {
		result.Totals[step.Action]++
	}
	for _, entry := range r.Entries {
		for _, refusal := range entry.Event.Refused {
			refusal.Host = entry.Host
			result.Refused = append(result.Refused, refusal)
		}
		result.Connections += entry.Event.Connections
		result.Evicted += entry.Event.Evicted
		result.Dependents = append(result.Dependents, entry.Event.Dependents...)
		result.Warnings = append(result.Warnings, entry.Warnings...)
	}
	result.addRemnants(r.Entries)
	slices.Sort(result.Warnings)
	result.Warnings = slices.Compact(result.Warnings)
	result.Status = r.status(result)
	if !slices.Contains([]Status{Failed, Waiting, Unfinished}, result.Status) {
		result.addPlans(r.lastPlans())
	}
	result.Lines = result.lines()
	if audit := r.closingAudit(); audit != nil {
		result.Verdict, result.Lines = audit.Verdict, audit.Lines
	}
	return result
}

// steps names a file once, however many rounds changed it in the same way. Every restart counts.
func (r Run) steps() []Step {
	steps, seen := []Step{}, map[Step]bool{}
	var round Plan
	add := func(step Step) {
		key := Step{Host: step.Host, Action: step.Action, Subject: step.Subject}
		if round.Rotating {
			step.Reason = step.Reason.InRotation()
		}
		if slices.Contains(actions, step.Action) && !seen[key] {
			steps, seen[key] = append(steps, step), step.Action != Restarted
		}
	}
	// A round's later phases come after its own steps, which are those up to the next plan.
	begin := func(next Plan) {
		for _, step := range round.Later {
			add(step)
		}
		round = next
	}
	for _, entry := range r.Entries {
		if entry.Event.Plan != nil {
			begin(*entry.Event.Plan)
		}
		for _, step := range entry.Event.Steps {
			step.Host = entry.Host
			add(step)
		}
	}
	begin(Plan{})
	return steps
}

func (r Run) failures() []Failure {
	failures, named := []Failure{}, map[string]bool{}
	for _, entry := range r.Entries {
		failure := Failure{Host: entry.Host, Reason: entry.Refusal, Message: entry.Failure}
		if plan := entry.Event.Plan; failure.Message == "" && plan != nil && plan.Undone != nil {
			failure.Reason, failure.Message = plan.Undone.Code, plan.Undone.Error()
		}
		if failure.Message != "" {
			failures, named[entry.Host] = append(failures, failure), true
		}
	}
	// A task that runs once takes every host out of the play with it.
	if len(failures) > 0 && !slices.ContainsFunc(failures, Failure.isUnplanned) {
		return failures
	}
	for _, host := range r.Lost {
		if !named[host] {
			failures = append(failures, Failure{Host: host, Message: "it dropped out of the play"})
		}
	}
	return failures
}

func (r Run) status(result Result) Status {
	audit := r.closingAudit()
	changed := len(result.Steps) > 0 || slices.ContainsFunc(r.Entries, func(e Entry) bool { return e.Changed })
	switch {
	case slices.ContainsFunc(result.Failures, Failure.isUnplanned), audit != nil && audit.Fails:
		return Failed
	case len(result.Failures) > 0:
		return Waiting
	case r.CutShort && audit == nil:
		return Unfinished
	case changed && r.CheckMode:
		return Pending
	case changed:
		return Done
	default:
		return Unchanged
	}
}

// closingAudit is the audit with which the run ended, if it did. That prints its own lines.
func (r Run) closingAudit() *Audit {
	if len(r.Entries) == 0 {
		return nil
	}
	return r.Entries[len(r.Entries)-1].Event.Audit
}

func (r Run) lastPlans() []Plan {
	last := map[string]Plan{}
	for _, entry := range r.Entries {
		if plan := entry.Event.Plan; plan != nil {
			last[plan.Domain] = *plan
		}
	}
	// rotate_all.yml takes the encryption key last.
	rank := func(p Plan) int { return slices.Index([]string{"encryption"}, p.Domain) }
	return slices.SortedFunc(maps.Values(last), func(a, b Plan) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Domain, b.Domain)) })
}

func (r *Result) addPlans(plans []Plan) {
	for _, plan := range plans {
		r.notes = append(r.notes, plan.Notes...)
		next := plan.After
		if r.CheckMode {
			next = plan.Before
		}
		if !next.Time.IsZero() && (r.NextExpiry == nil || next.Time.Before(r.NextExpiry.Time)) {
			next.Time = next.Time.UTC().Truncate(time.Second)
			r.NextExpiry, r.left = &next, next.Time.Sub(plan.Now)
		}
	}
}
