package plan

import (
	"errors"
	"fmt"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
)

const recoverHint = "run recover_etcd.yml; with --check it says what it would do"

var jobHints = map[string]string{
	"rotate":   "run rotate_etcd_ca.yml",
	"rollback": "run rotate_etcd_ca.yml -e etcd_certs_rotate_until=rollback, then start again",
	"recover":  recoverHint,
}

// anyJob marks a refusal from which some job leads out. Next finds which.
const anyJob = "?"

// stuck is a refusal whose way out is another playbook. byHand is what would help besides, or "".
func stuck(code finding.Code, byHand, format string, args ...any) error {
	return &finding.Refusal{Code: code, Message: fmt.Sprintf(format, args...), Hint: byHand, Then: anyJob}
}

func needsRecovery(code finding.Code, byHand, format string, args ...any) error {
	refusal := &finding.Refusal{Code: code, Message: fmt.Sprintf(format, args...), Hint: byHand}
	leadTo(refusal, "recover")
	return refusal
}

func leadTo(r *finding.Refusal, name string) {
	if r.Hint != "" {
		r.Hint += ", or "
	}
	r.Hint, r.Then = r.Hint+jobHints[name], name
}

// withWayOut names the gentlest job that a rehearsal finds able to go on, so that no hint leads in a circle.
func (c Cluster) withWayOut(err error, goal Goal) error {
	refusal, ok := errors.AsType[*finding.Refusal](err)
	switch {
	case !ok || refusal.Then != anyJob:
	case goal.Name == "recover":
		refusal.Hint, refusal.Then = "run without --limit, with every member reachable", ""
	default:
		leadTo(refusal, c.jobThatWorks(goal, refusal.Code))
	}
	return err
}

func (c Cluster) jobThatWorks(refused Goal, code finding.Code) string {
	authority, _ := c.FindCA()
	rotate := Goal{Goal: job.Goal{Name: "rotate", Until: "retire"}, Planner: refused.Planner, Own: refused.Own}
	rollback := rotate
	rollback.Until = "rollback"
	wasRollback := refused.Name == "rotate" && refused.Until == "rollback"
	switch {
	case (refused.Name != "rotate" || wasRollback) && (code == finding.CAKeyLost || authority.Next != nil) && c.canGoOn(rotate):
		return "rotate"
	case authority.Next != nil && !wasRollback && c.canGoOn(rollback):
		return "rollback"
	default:
		return "recover"
	}
}

// canGoOn is also true for a job that would first ask something of the operator, such as to bring a host back.
func (c Cluster) canGoOn(goal Goal) bool {
	c = c.clone()
	plan, err := planProven(c, goal)
	if err == nil && plan.NeedsCA != nil {
		_, err = planProven(c, plan.NeedsCA.imagine(c, goal))
	}
	refusal, isRefusal := errors.AsType[*finding.Refusal](err)
	return err == nil || isRefusal && refusal.Then == ""
}
