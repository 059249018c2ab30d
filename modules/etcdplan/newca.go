package etcdplan

import (
	"errors"
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/certstore"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/pki"
)

// planWithNewCA makes the CA in memory and plans as if it were stored, so that check mode and a refusal leave none behind.
func planWithNewCA(task *ansible.Task, cluster etcdpki.Cluster, goal etcdpki.Goal, request etcdpki.CARequest, own pki.CA) (etcdpki.Plan, error) {
	members := cluster.Members()
	index := slices.IndexFunc(members, func(h etcdpki.Host) bool { return h.Name == goal.Planner })
	if index < 0 {
		return etcdpki.Plan{}, errors.New("etcd_plan must run on a member that has answered")
	}
	planner := members[index]
	vars, seen := planner.Vars, planner.Report.Dir

	ca, err := own, error(nil)
	switch {
	case request.Renew != nil:
		if ca, err = etcddir.LoadCA(vars.CertDir, request.Renew); err == nil {
			ca, err = ca.Renew(vars.CAValidity(), cluster.Now())
		}
	case own.Cert == nil:
		ca, err = pki.NewCA(etcdpki.CAName, vars.Key(), vars.CAValidity(), cluster.Now())
	}
	if err != nil {
		return etcdpki.Plan{}, err
	}
	plan, err := etcdpki.Next(cluster, request.Fulfil(ca.Cert, planner.Report, goal))
	if err == nil && plan.NeedsCA != nil {
		err = errors.New("the new CA did not settle the plan\nhint: run again; if that does not help, report a bug")
	}
	// A renewed CA has no new key, and reaches the hosts with their orders.
	if err != nil || request.Renew != nil {
		return plan, err
	}
	task.Changed, plan.Outline = true, append(plan.Outline, planner.Name+": store the key of a CA that no member had")
	if task.CheckMode {
		return plan, nil
	}
	owner, _ := certstore.LookupOwner(vars.Owner, vars.Group) // etcd_cert warns about an owner that does not exist.
	return plan, etcddir.StoreCA(etcdpki.Places(vars, planner.Report.Referenced), owner, seen, ca, request)
}
