// Package kubeplan is the kube_plan module.
package kubeplan

import (
	"fmt"
	"maps"
	"path"
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/signer"
)

// Module decides for the whole cluster.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_plan",
	Summary: "Decide which Kubernetes certificates to renew and what to restart",
	Description: []string{
		"The second step of the kube_certs role. It changes nothing.",
		"Run it once, on a control plane, since it decides the identity in every certificate.",
	},
	Examples: `- name: Decide
  clustercerts.kubespray.kube_plan:
    surveys: "{{ ansible_play_hosts | map('extract', hostvars, ['looked', 'survey']) }}"
  run_once: true
  register: plan
`,
}, run)

// Args are the options.
type Args struct {
	Surveys       []kubefiles.Survey `json:"surveys" validate:"required" doc:"From kube_survey, for the hosts to work on."`
	Others        []kubefiles.Survey `json:"others" doc:"From kube_survey, for control planes outside the limit. They may sign, and are not changed."`
	BeforeUpgrade []string           `json:"before_upgrade" doc:"The serials that kube_survey returned before an upgrade. A certificate that still has one is renewed, due or not."`
	Partial       bool               `json:"partial" default:"false" doc:"If only a part of the work can be done, plan that part and return the rest in undone. The caller must fail on that. Without this option the task fails."`

	Goal     string                      `json:"goal" default:"converge" validate:"oneof=converge seed renew rotate" doc:"What to plan: the leaves, what kubeadm needs from the outside signer before it runs, new dates for the CAs, or new CAs. The last three take several rounds, and the last two need surveys with the option use."`
	Previous []string                    `json:"previous" doc:"The step of each earlier round of this run."`
	Absent   []string                    `json:"absent" doc:"The cluster's hosts that have failed or are outside the limit. No CA changes without them."`
	Rotate   []string                    `json:"rotate" validate:"dive,oneof=ca front-proxy-ca etcd-ca sa" doc:"What a rotation replaces. By default all, or what the open rotation replaces."`
	From     string                      `json:"rotate_from" blank:"(empty)" doc:"Begin a rotation only while the cluster's CA has this fingerprint."`
	Until    string                      `json:"rotate_until" default:"retire" validate:"oneof=stage trust reissue retire finish rollback" doc:"The phase after which a rotation stops. With finish or rollback, none begins."`
	Now      bool                        `json:"rotate_now" default:"false" doc:"Retire although something still depends on the old CA or key."`
	Part     job.Part                    `json:"part" validate:"omitempty,oneof=look open replace" doc:"The part of rotate_all.yml that this is."`
	Record   ansible.Packed[*job.Record] `json:"record" doc:"That job's record, from the part before."`

	signer.Choice
	Signs   string            `json:"signs" default:"ca" validate:"oneof=ca leaves" doc:"What the outside signer signs: the cluster's CAs, or every leaf."`
	CACerts map[string]string `json:"ca_certs" doc:"PEM text by the names of rotate: the CAs with which it signs leaves, or the root that it signs CAs under."`
	First   string            `json:"first_control_plane" doc:"The host that gets a new cluster's CAs."`

	Kubeconfigs *ansible.Packed[[]kubepki.ControllerFile] `json:"kubeconfigs" doc:"From kubeconfig_survey."`
}

// Result is what the module returns.
type Result struct {
	Pending     bool                          `json:"pending" doc:"Whether there is anything to change, restart or check."`
	Hosts       map[string]Host               `json:"hosts" doc:"By host, its findings and the options for kube_request, kube_cert, kube_restart and kube_check."`
	Batches     []Batch                       `json:"batches" doc:"What to sign, and where."`
	Outside     *ansible.Packed[signer.Batch] `json:"outside_orders,omitempty" doc:"What the outside signer is to sign, for kube_sign on the controller."`
	Controller  *Work                         `json:"controller,omitempty" doc:"The work on the controller's kubeconfigs, if there is any."`
	Turns       []string                      `json:"turns" doc:"The control planes with a static pod to restart or to check, in order."`
	Restarts    []kubepki.Turn                `json:"restarts" doc:"Every restart on the control planes, in order."`
	WorkerWaves int                           `json:"worker_waves" doc:"In how many waves the workers' kubelets restart. Each host has its kubelet_wave, counted from 1."`
	Undone      string                        `json:"undone,omitempty" doc:"What cannot be repaired, and the way out. See partial."`
	ExternalCA  bool                          `json:"external_ca,omitempty" doc:"For the goal seed, whether kubeadm will find a CA without its key."`
	Notes       []string                      `json:"notes,omitempty" doc:"What is not a fault but is worth knowing, such as an external CA."`
	Record      *ansible.Packed[*job.Record]  `json:"record,omitempty" doc:"In rotate_all.yml, the job's record."`

	Progress
}

// Work is what a host or the controller has to do about its files.
type Work struct {
	Findings []finding.Finding              `json:"findings" doc:"What is wrong."`
	Changes  *ansible.Packed[kubepki.Work]  `json:"work,omitempty" doc:"For kube_request and kube_cert."`
	Issues   bool                           `json:"issues" doc:"Whether it has requests to make."`
	Check    *ansible.Packed[kubepki.Check] `json:"check,omitempty" doc:"For kube_check."`
}

// Host is one host's part of the plan.
type Host struct {
	Work
	Restarts    map[string]Restart `json:"restarts"`
	KubeletWave int                `json:"kubelet_wave"`
	// These are options of kube_restart.
	ConfigDir    string   `json:"kube_config_dir"`
	CertDir      string   `json:"kube_cert_dir"`
	ManifestDir  string   `json:"kube_manifest_dir"`
	Peers        []string `json:"peers"`
	BackupPrefix string   `json:"backup_prefix"`
	Etcdctl      string   `json:"etcdctl"`
	AllowOutage  bool     `json:"allow_outage"`
}

// Restart is the rest of kube_restart's options.
type Restart struct {
	Files    []string `json:"files"`
	Recover  bool     `json:"recover"`
	Replaces int      `json:"replaces"`
}

// Batch is one call of kube_sign.
type Batch struct {
	Signer string                        `json:"signer" doc:"The control plane to run kube_sign on."`
	Orders *ansible.Packed[signer.Batch] `json:"orders" doc:"Its orders."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	cluster, err := assemble(args)
	if err != nil {
		return Result{}, err
	}
	goal := kubepki.Goal{
		Name: args.Goal, Targets: args.Rotate, Until: args.Until, Regardless: args.Now,
		Previous: args.Previous, Absent: args.Absent, DryRun: task.CheckMode, Part: args.Part, Record: args.Record.Value,
	}
	if err := goal.SetFrom(job.Kube, args.From); err != nil {
		return Result{}, err
	}
	round, err := kubepki.NextFor(cluster, goal)
	if err == nil && round.WaveCount < len(round.Waves) {
		round.Waves, round.WaveCount = round.KubeletWaves(round.Targets, services(task, round))
	}
	for _, warning := range round.Warnings {
		task.Warn("%s", warning)
	}
	result := Result{Hosts: map[string]Host{}, Batches: []Batch{}, Turns: []string{}, Restarts: []kubepki.Turn{}, Notes: round.Remarks}
	result.ExternalCA = round.ExternalCA
	if err != nil {
		return result, err
	}
	if goal.OnlyLooks() {
		result.Record, result.Progress = ansible.Pack(round.Record), result.progress(round, nil, true)
		return result, nil
	}
	if round.Undone != nil {
		if !args.Partial || !round.Pending {
			return result, round.Undone
		}
		// A later failure may end the run before it gets to say so.
		task.Warn("%s", round.Undone.Message)
		result.Undone = round.Undone.Error()
	}
	task.Outcome.Plan = round.Outlook(job.Kube, cluster.Now(), goal)
	round.EachCertificate(task.Outcome.Plan.Count)
	if !round.Again {
		task.Outcome.Plan.Notes = round.Summary
	}
	task.Message = result.fill(round, task.CheckMode)
	result.Progress = result.progress(round, args.Previous, task.CheckMode)
	return result, nil
}

// services are read only where kubelets would restart together.
func services(task *ansible.Task, round kubepki.Round) (nodes [][]string) {
	api, err := kube.LocalAPI(round.ControlPlanes[0].Variables.Paths())
	if err == nil {
		nodes, err = api.Services()
	}
	if err != nil {
		task.Warn("kubelets restart without regard to the services on their nodes, which cannot be read: %v", err)
	}
	return nodes
}

func assemble(args Args) (cluster kubepki.Cluster, err error) {
	cluster = kubefiles.Assemble(args.Surveys, args.Others, args.BeforeUpgrade)
	if cluster.First = args.First; args.Kubeconfigs != nil {
		cluster.Kubeconfigs = args.Kubeconfigs.Value
	}
	hasSigner, err := args.IsSet("kube_certs")
	if err != nil {
		return cluster, err
	}
	cluster.Signer, err = kubepki.NewSigner(hasSigner, args.Signs, args.CACerts, cluster.Now())
	return cluster, err
}

func (r *Result) fill(round kubepki.Round, checkMode bool) (message string) {
	r.Pending, r.WorkerWaves, r.Restarts = round.Pending, round.WaveCount, append(r.Restarts, round.Turns...)
	changes := 0
	for _, node := range round.Targets {
		r.Hosts[node.Name()], changes = hostPlan(round, node, checkMode), changes+len(round.Work[node.Name()].Changes)
	}
	if _, has := round.Work[kubepki.ControllerName]; has {
		r.Controller = new(workOf(round, kubepki.ControllerName, checkMode))
	}
	inside, outside := kubefiles.Batches(round)
	for _, name := range slices.Sorted(maps.Keys(inside)) {
		r.Batches = append(r.Batches, Batch{Signer: name, Orders: ansible.Pack(inside[name])})
	}
	if !outside.IsEmpty() {
		r.Outside = ansible.Pack(outside)
	}
	for _, turn := range round.Turns {
		if turn.Component != kubepki.Kubelet && !slices.Contains(r.Turns, turn.Host) {
			r.Turns = append(r.Turns, turn.Host)
		}
	}
	return fmt.Sprintf("%d credentials to change on %d hosts", changes, len(round.Targets))
}

func workOf(round kubepki.Round, name string, checkMode bool) Work {
	verdict := round.Hosts[name]
	host := Work{
		Findings: append([]finding.Finding{}, verdict.Findings()...), Issues: slices.ContainsFunc(verdict.Changes, kubepki.Change.Asks),
	}
	if work, has := round.Work[name]; has {
		host.Changes = ansible.Pack(work)
	}
	if check, has := round.Checks[name]; has && !checkMode {
		host.Check = ansible.Pack(check)
	}
	return host
}

func hostPlan(round kubepki.Round, node kubepki.Node, checkMode bool) Host {
	host, vars, paths := Host{Work: workOf(round, node.Name(), checkMode)}, node.Variables, node.Variables.Paths()
	host.Restarts, host.KubeletWave, host.Peers = map[string]Restart{}, round.Waves[node.Name()], round.Peers(node)
	host.ConfigDir, host.CertDir, host.ManifestDir = paths.ConfigDir, paths.CertDir, paths.ManifestDir
	host.AllowOutage, host.BackupPrefix, host.Etcdctl = vars.AllowOutage, vars.EtcdBackupPrefix, path.Join(vars.BinDir, "etcdctl")
	for _, restart := range round.Hosts[node.Name()].Restarts {
		host.Restarts[restart.Component] = Restart{
			Files: append([]string{}, restart.Files...), Recover: restart.Recover, Replaces: restart.Replaces,
		}
	}
	return host
}
