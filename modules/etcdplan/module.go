// Package etcdplan is the etcd_plan module.
package etcdplan

import (
	"cmp"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	"clustercerts/internal/outcome"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

// Module decides for the whole cluster.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_plan",
	Summary: "Find the cluster's CA and decide what each host needs",
	Description: []string{
		"Runs once, on a member, with every host's survey. It returns an order for each host that differs, and the members to check for drift.",
		"Before it returns work it rehearses the whole job in memory, and refuses now what a later round would refuse or break.",
		"Its only change is to store a CA that the plan calls for, and only when the whole plan has been accepted.",
	},
	Examples: `- name: Decide
  clustercerts.kubespray.etcd_plan:
    host: "{{ groups.etcd[0] }}"
    groups: "{{ groups }}"
    in_play: "{{ ansible_play_batch }}"
    surveys: "{{ ansible_play_batch | map('extract', hostvars, ['looked', 'survey']) }}"
  delegate_to: "{{ groups.etcd[0] }}"
  run_once: true
  register: plan
`,
}, Run)

// Survey is one host's variables and report.
type Survey = ansible.Survey[inventory.Etcd, etcdpki.Report]

// Args are the options.
type Args struct {
	Goal       string                      `json:"goal" default:"converge" validate:"oneof=converge renew rotate recover" doc:"What to plan."`
	Host       string                      `json:"host" validate:"required" doc:"The member that this task runs on."`
	Groups     inventory.Groups            `json:"groups" doc:"Ansible's groups variable."`
	InPlay     []string                    `json:"in_play" doc:"The hosts that may be changed."`
	Surveys    []Survey                    `json:"surveys" doc:"The result of etcd_survey for those hosts and for every member. For a host named twice, the later one counts."`
	Previous   []string                    `json:"previous" doc:"The phases of this run's earlier rounds."`
	Rounds     int                         `json:"rounds" doc:"How many rounds the first of them foresaw. It is only shown."`
	CACert     string                      `json:"ca_cert" validate:"required_with=CAKey" doc:"Your own CA as PEM text, with or without its chain. With an outside signer it names that one's CA, and needs no key."`
	CAKey      string                      `json:"ca_key" doc:"Its key as PEM text. It is never returned or logged."`
	Passphrase ansible.Verbatim            `json:"ca_passphrase" doc:"The key's passphrase."`
	From       string                      `json:"rotate_from" blank:"(empty)" doc:"Begin a rotation only while the CA with this fingerprint is in use."`
	Until      string                      `json:"rotate_until" default:"retire" validate:"oneof=trust reissue retire rollback" doc:"The phase after which a rotation stops."`
	Part       job.Part                    `json:"part" validate:"omitempty,oneof=look replace close" doc:"The part of rotate_all.yml that this is."`
	Record     ansible.Packed[*job.Record] `json:"record" doc:"That job's record, from the part before."`

	signer.Choice
	SignedCA      *ansible.Packed[pki.Certs] `json:"signed_ca" doc:"The intermediate that etcd_sign has returned in this run."`
	Clients       []inventory.EtcdClient     `json:"clients" validate:"dive" doc:"The declared clients."`
	ClientSurveys []Survey                   `json:"client_surveys" doc:"The result of etcd_survey for each of those within --limit."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	cluster, err := etcddir.AddClients(etcddir.Assemble(args.Groups, args.Surveys, args.InPlay), args.Clients, args.ClientSurveys)
	if err != nil {
		return Result{}, err
	}
	asked := job.Goal{
		Name: args.Goal, Until: args.Until, Previous: args.Previous, Part: args.Part, Record: args.Record.Value, DryRun: task.CheckMode,
	}
	if err := asked.SetFrom(job.Etcd, args.From); err != nil {
		return Result{}, err
	}
	onlyLooks := asked.OnlyLooks()
	asked.DryRun = asked.DryRun || onlyLooks
	goal := etcdpki.Goal{Goal: asked, Planner: args.Host}
	if task.ArgsSize > ansible.MaxArgsSize/4 {
		goal.Room = ansible.MaxArgsSize + 1 - task.ArgsSize
	}
	planner := etcddir.Planner{Cluster: cluster, Goal: goal}
	roots, err := whoSigns(args, &planner)
	if err != nil {
		return Result{}, err
	}
	plan, stored, err := planner.Next()
	if onlyLooks {
		return Result{Progress: Progress{Steps: []string{}, Phases: []string{}}, Record: ansible.Pack(plan.Record)}, err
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
	result := newResult(cluster, plan, task.CheckMode)
	if batch := etcddir.OutsideBatch(plan, cluster, roots); !batch.IsEmpty() {
		result.OutsideBatch = ansible.Pack(batch)
	}
	result.setClientsApart(cluster, plan)
	result.Progress = result.progress(args.Previous, cmp.Or(args.Rounds, len(plan.Rounds)), task.CheckMode)
	return result, nil
}
