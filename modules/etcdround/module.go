// Package etcdround is the step certs_plan for etcd.
package etcdround

import (
	"cmp"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/modules/round"
)

// Module decides for the whole cluster, on a member. Its only change is to store a CA that an accepted plan calls for.
var Module = ansible.Step("certs_plan", "etcd", Run)

// Survey is one host's variables and report.
type Survey = ansible.Survey[inventory.Etcd, etcdplan.Report]

// Args are the options.
type Args struct {
	round.Args
	Goal  string `json:"goal" default:"converge" validate:"oneof=converge renew rotate recover"`
	Until string `json:"rotate_until" default:"retire" validate:"oneof=trust reissue retire rollback"`
	// Rounds is how many the first round foresaw. It is only shown.
	Rounds int `json:"rounds"`

	// Host is the member that this task runs on, and InPlay are the hosts that may be changed.
	Host    string           `json:"host" validate:"required"`
	InPlay  []string         `json:"in_play"`
	Groups  inventory.Groups `json:"groups"`
	Surveys []Survey         `json:"surveys"`

	Clients       []inventory.EtcdClient `json:"clients" validate:"dive"`
	ClientSurveys []Survey               `json:"client_surveys"`

	CACert     string           `json:"ca_cert" validate:"required_with=CAKey"`
	CAKey      string           `json:"ca_key"`
	Passphrase ansible.Verbatim `json:"ca_passphrase"`
	// SignedCA is the intermediate that the outside signer has given in this run.
	SignedCA *ansible.Packed[pki.Certs] `json:"signed_ca"`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	cluster, err := etcdapply.AddClients(etcdapply.Assemble(args.Groups, args.Surveys, args.InPlay), args.Clients, args.ClientSurveys)
	if err != nil {
		return Result{}, err
	}
	asked, err := args.Complete(job.Goal{Name: args.Goal, Until: args.Until}, job.Etcd, task.CheckMode)
	if err != nil {
		return Result{}, err
	}
	onlyLooks := asked.OnlyLooks()
	asked.DryRun = asked.DryRun || onlyLooks
	goal := etcdplan.Goal{Goal: asked, Planner: args.Host}
	if task.ArgsSize > ansible.MaxArgsSize/4 {
		goal.Room = ansible.MaxArgsSize + 1 - task.ArgsSize
	}
	planner := etcdapply.Planner{Cluster: cluster, Goal: goal}
	roots, err := whoSigns(args, &planner)
	if err != nil {
		return Result{}, err
	}
	plan, stored, err := planner.Next()
	result := Result{Round: round.New("etcd")}
	if onlyLooks {
		result.Record = ansible.Pack(plan.Record)
		return result, err
	}
	if task.Changed = len(stored) > 0; task.Changed {
		task.Outcome.Add(outcome.Issued, "etcd's CA", nil)
	}
	for _, file := range stored {
		task.Outcome.Steps = append(task.Outcome.Steps, outcome.Step{Action: outcome.Changed, Subject: file.Path, Reason: file.Code})
	}
	for _, warning := range plan.Warnings {
		task.Warn("%s", warning)
	}
	if err != nil {
		return Result{}, err
	}
	task.Outcome.Plan = outlook(cluster, plan, asked)
	result.fill(cluster, plan, goal.Name)
	result.Sign("", etcdapply.OutsideBatch(plan, cluster, roots))
	total := cmp.Or(args.Rounds, len(plan.Rounds))
	result.Title = outcome.Title(plan.Phase, len(args.Previous)+1, total)
	result.Shows = result.Pending && len(args.Previous) == 0 && len(result.Summary) > 0
	if result.Arrange(args.Previous, task.CheckMode); result.Again {
		result.Rounds = total
	}
	return result, nil
}
