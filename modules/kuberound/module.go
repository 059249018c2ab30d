// Package kuberound is the step certs_plan for Kubernetes.
package kuberound

import (
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	kubeapply "clustercerts/internal/kube/apply"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/modules/round"
)

// Module decides for the whole cluster, on a control plane, since it decides the identity in every certificate.
var Module = ansible.Step("certs_plan", "kube", run)

// Args are the options.
type Args struct {
	round.Args
	Goal   string   `json:"goal" default:"converge" validate:"oneof=converge seed restart renew rotate encrypt"`
	Rotate []string `json:"rotate" validate:"dive,oneof=ca front-proxy-ca etcd-ca sa"`
	Until  string   `json:"rotate_until" default:"retire" validate:"oneof=stage trust reissue switch rewrite retire finish rollback"`
	Now    bool     `json:"rotate_now"`
	// JoinSecrets are digests, for the part of rotate_all.yml that drafts its record.
	JoinSecrets []string `json:"join_secrets"`

	// Others are the control planes outside the limit, which may sign and are not changed.
	Surveys     []kubeapply.Survey                         `json:"surveys" validate:"required"`
	Others      []kubeapply.Survey                         `json:"others"`
	Absent      []string                                   `json:"absent"`
	Kubeconfigs *ansible.Packed[[]kubeplan.ControllerFile] `json:"kubeconfigs"`
	// BeforeUpgrade are serials. A certificate that still has one is renewed, due or not.
	BeforeUpgrade []string `json:"before_upgrade"`

	Signs   string            `json:"signs" default:"ca" validate:"oneof=ca leaves"`
	CACerts map[string]string `json:"ca_certs"`
	// First is the host that gets a new cluster's CAs.
	First string `json:"first_control_plane"`
}

func run(task *ansible.Task, args Args) (Result, error) {
	cluster, err := assemble(args)
	if err != nil {
		return Result{}, err
	}
	goal := job.Goal{Name: args.Goal, Targets: args.Rotate, Until: args.Until, Regardless: args.Now, Absent: args.Absent}
	goal.JoinSecrets = args.JoinSecrets
	if goal, err = args.Complete(goal, job.Kube, task.CheckMode); err != nil {
		return Result{}, err
	}
	if goal.ChangesCA() && (goal.Until == "switch" || goal.Until == "rewrite") {
		return Result{}, finding.Refuse(finding.BadInventory, "a rotation of the CAs can stop after stage, trust or reissue",
			"kube_certs_rotate_until=%s is a phase of rotate_encryption_key.yml", goal.Until)
	}
	planned, err := kubeplan.NextFor(cluster, goal)
	if err == nil && planned.WaveCount < len(planned.Waves) {
		planned.Waves, planned.WaveCount = planned.KubeletWaves(planned.Targets, services(task, planned))
	}
	for _, warning := range planned.Warnings {
		task.Warn("%s", warning)
	}
	task.Outcome.Dependents = planned.Dependents
	result := Result{Round: round.New("kube"), Notes: planned.Remarks, ExternalCA: planned.ExternalCA, InRotation: planned.InRotation}
	result.Kept = planned.Kept
	if err != nil {
		return result, err
	}
	if goal.Part == job.Open {
		result.SpentSecrets = cluster.SpentSecrets(goal)
	}
	if goal.OnlyLooks() {
		result.Record = ansible.Pack(planned.Record)
		return result, nil
	}
	if planned.Undone != nil {
		if !planned.Pending {
			return result, planned.Undone
		}
		// A later failure may end the run before it gets to say so.
		task.Warn("%s", planned.Undone.Message)
		result.Undone = planned.Undone.Error()
	}
	task.Outcome.Plan = planned.Outlook(job.Kube, cluster.Now(), goal)
	planned.EachCertificate(task.Outcome.Plan.Count)
	if goal.Name == job.Encrypt {
		task.Outcome.Plan.Domain, result.Rekeyed = "encryption", planned.Rekeyed
	}
	if !planned.Again {
		task.Outcome.Plan.Notes = planned.Summary
	}
	if goal.DryRun && goal.IsWhole() && planned.Pending {
		heading := map[bool]string{false: "Kubernetes' CAs", true: "The encryption key"}[goal.Name == job.Encrypt]
		task.Outcome.Plan.Notes = slices.Concat([]string{heading + ", as rehearsed:"}, planned.Summary)
	}
	result.fill(planned, len(args.Previous)+1)
	result.Consults = len(args.Others) > 0 || args.Kubeconfigs != nil
	result.Arrange(args.Previous, task.CheckMode)
	return result, nil
}

// services are read only where kubelets would restart together.
func services(task *ansible.Task, planned kubeplan.Round) (nodes [][]string) {
	api, err := kubelive.LocalAPI(planned.ControlPlanes[0].Variables.Paths())
	if err == nil {
		nodes, err = api.Services()
	}
	if err != nil {
		task.Warn("kubelets restart without regard to the services on their nodes, which cannot be read: %v", err)
	}
	return nodes
}

func assemble(args Args) (cluster kubeplan.Cluster, err error) {
	cluster = kubeapply.Assemble(args.Surveys, args.Others, args.BeforeUpgrade)
	if cluster.First = args.First; args.Kubeconfigs != nil {
		cluster.Kubeconfigs = args.Kubeconfigs.Value
	}
	if !slices.ContainsFunc(cluster.Nodes, func(n kubeplan.Node) bool { return n.Variables.IsControlPlane() }) {
		return cluster, finding.Refuse(finding.NoControlPlane, "check its spelling in the inventory",
			"the group kube_control_plane has no hosts")
	}
	hasSigner, err := args.IsSet("kube_certs")
	if err != nil {
		return cluster, err
	}
	cluster.Signer, err = kubeplan.NewSigner(hasSigner, args.Signs, args.CACerts, cluster.Now())
	return cluster, err
}
