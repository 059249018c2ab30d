package policy

import (
	"errors"
	"fmt"
)

const recoverHint = "run recover_etcd.yml; with --check it says what it would do"

var jobHints = map[string]string{
	"rotate":   "run rotate_etcd_ca.yml",
	"rollback": "run rotate_etcd_ca.yml -e etcd_certs_rotate_until=rollback, then start again",
	"recover":  recoverHint,
}

// anyJob marks a refusal from which some job leads out. PlanEtcd finds which.
const anyJob = "?"

// stuck is a refusal whose way out is another playbook. byHand is what would help besides, or "".
func stuck(code Code, byHand, format string, args ...any) error {
	return &Refusal{Code: code, Message: fmt.Sprintf(format, args...), Hint: byHand, Then: anyJob}
}

func needsRecovery(code Code, byHand, format string, args ...any) error {
	refusal := &Refusal{Code: code, Message: fmt.Sprintf(format, args...), Hint: byHand}
	refusal.leadsTo("recover")
	return refusal
}

func (r *Refusal) leadsTo(job string) {
	if r.Hint != "" {
		r.Hint += ", or "
	}
	r.Hint, r.Then = r.Hint+jobHints[job], job
}

// withWayOut names the gentlest job that a rehearsal finds able to go on, so that no hint leads in a circle.
func (c EtcdCluster) withWayOut(err error, goal EtcdGoal) error {
	refusal, ok := errors.AsType[*Refusal](err)
	switch {
	case !ok || refusal.Then != anyJob:
	case goal.Name == "recover":
		refusal.Hint, refusal.Then = "run without --limit, with every member reachable", ""
	default:
		refusal.leadsTo(c.jobThatWorks(goal, refusal.Code))
	}
	return err
}

func (c EtcdCluster) jobThatWorks(refused EtcdGoal, code Code) string {
	authority, _ := c.FindCA()
	rotate := EtcdGoal{Name: "rotate", Planner: refused.Planner, Until: "retire", Shake: refused.Shake, Own: refused.Own}
	rollback := rotate
	rollback.Until = "rollback"
	wasRollback := refused.Name == "rotate" && refused.Until == "rollback"
	switch {
	case (refused.Name != "rotate" || wasRollback) && (code == CAKeyLost || authority.Next != nil) && c.canGoOn(rotate):
		return "rotate"
	case authority.Next != nil && !wasRollback && c.canGoOn(rollback):
		return "rollback"
	default:
		return "recover"
	}
}

// canGoOn is also true for a job that would first ask something of the operator, such as to bring a host back.
func (c EtcdCluster) canGoOn(goal EtcdGoal) bool {
	c = c.clone()
	plan, err := planProven(c, goal)
	if err == nil && plan.NeedsCA != nil {
		_, err = planProven(c, plan.NeedsCA.imagine(c, goal))
	}
	refusal, isRefusal := errors.AsType[*Refusal](err)
	return err == nil || isRefusal && refusal.Then == ""
}
