// Package kubeplan is the kube_plan module.
package kubeplan

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
)

// Module decides for the whole cluster.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_plan",
	Summary: "Decide which Kubernetes certificates to renew and what to restart",
	Description: []string{
		"The second step of the kube_certs role. It reads and changes nothing on its host.",
		"Run it once, on a control plane, since it decides the identity in every certificate.",
	},
	Examples: `- name: Decide
  clustercerts.kubespray.kube_plan:
    surveys: "{{ ansible_play_hosts | map('extract', hostvars, ['looked', 'survey']) }}"
  run_once: true
  register: plan
`,
}, run)

type survey = ansible.Survey[inventory.Kube, kubepki.Host]

// Args are the options.
type Args struct {
	Surveys       []survey `json:"surveys" validate:"required" doc:"From kube_survey, for the hosts to work on."`
	Others        []survey `json:"others" doc:"From kube_survey, for control planes outside the limit. They may sign, and are not changed."`
	BeforeUpgrade []string `json:"before_upgrade" doc:"The serials that kube_survey returned before an upgrade. A certificate that still has one is renewed, due or not."`
	Partial       bool     `json:"partial" default:"false" doc:"If only a part of the work can be done, plan that part and return the rest in undone. The caller must fail on that. Without this option the task fails."`
}

// Result is what the module returns.
type Result struct {
	Pending           bool            `json:"pending" doc:"Whether there is anything to change, restart or check."`
	Hosts             map[string]Host `json:"hosts" doc:"By host, its findings and the options for kube_request, kube_cert and kube_restart."`
	Batches           []Batch         `json:"batches" doc:"What to sign, and where."`
	Turns             []string        `json:"turns" doc:"The control planes with a component to restart or to check, in order."`
	ControlPlaneWaves int             `json:"control_plane_waves" doc:"In how many waves the control planes' kubelets restart. Each host has its kubelet_wave, counted from 1."`
	WorkerWaves       int             `json:"worker_waves" doc:"The same for the workers' kubelets."`
	Undone            string          `json:"undone,omitempty" doc:"What cannot be repaired, and the way out. See partial."`
	Notes             []string        `json:"notes,omitempty" doc:"What is not a fault but is worth knowing, such as an external CA."`
}

// Host is one host's part of the plan.
type Host struct {
	Findings    []finding.Finding               `json:"findings"`
	Work        *ansible.Packed[kubefiles.Work] `json:"work,omitempty"`
	Issues      bool                            `json:"issues"`
	Restarts    map[string]Restart              `json:"restarts"`
	KubeletWave int                             `json:"kubelet_wave"`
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
	Files   []string `json:"files"`
	Recover bool     `json:"recover"`
}

// Batch is one call of kube_sign.
type Batch struct {
	Signer string                           `json:"signer" doc:"The control plane to run kube_sign on."`
	Orders *ansible.Packed[kubefiles.Batch] `json:"orders" doc:"Its orders."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	surveys := slices.Concat(args.Surveys, args.Others)
	nodes, controller := assemble(surveys, args.BeforeUpgrade)
	skew := kubepki.Skew(nodes)
	now := controller.Add(skew)
	plan := kubepki.Judge(nodes, now)
	targets := slices.DeleteFunc(slices.Clone(nodes[:len(args.Surveys)]), func(n kubepki.Node) bool { return n.Observed == nil })
	controlPlanes := slices.DeleteFunc(slices.Clone(nodes), func(n kubepki.Node) bool { return !n.Variables.IsControlPlane() })

	result := Result{Hosts: map[string]Host{}, Batches: []Batch{}, Turns: []string{}}
	warnOfHosts(task, surveys, skew)
	result.Notes = report(task, plan, targets)
	if err := plan.Refusal(controlPlanes); err != nil {
		return result, err
	}
	waves, controlPlaneWaves, workerWaves := plan.KubeletWaves(targets)
	result.Turns, result.ControlPlaneWaves, result.WorkerWaves = plan.Turns(targets), controlPlaneWaves, workerWaves
	changes := 0
	for _, node := range targets {
		verdict := plan.Hosts[node.Name()]
		host := hostPlan(node, verdict, controlPlanes, now)
		host.KubeletWave = waves[node.Name()]
		result.Hosts[node.Name()], changes = host, changes+len(verdict.Changes)
		result.Pending = result.Pending || len(verdict.Changes)+len(verdict.Restarts) > 0
	}
	if undone := plan.Undone(targets); undone != nil {
		if !args.Partial || !result.Pending {
			return Result{Hosts: map[string]Host{}, Batches: []Batch{}, Turns: []string{}, Notes: result.Notes}, undone
		}
		// A later failure may end the run before it gets to say so.
		task.Warn("%s", undone.Message)
		result.Undone = undone.Error()
	}
	result.Batches = batches(plan, targets, controlPlanes, now)
	task.Message = fmt.Sprintf("%d credentials to change on %d hosts", changes, len(targets))
	return result, nil
}

// assemble also returns the controller's time. The clock of the host that runs the plan counts no more than another's.
func assemble(surveys []survey, serials []string) (nodes []kubepki.Node, controller time.Time) {
	beforeUpgrade := map[string]bool{}
	for _, serial := range serials {
		beforeUpgrade[serial] = true
	}
	for _, survey := range surveys {
		nodes = append(nodes, kubepki.Node{Variables: survey.Variables, Observed: survey.Report, Skew: skewOf(survey), BeforeUpgrade: beforeUpgrade})
		if survey.Received.After(controller) {
			controller = survey.Received
		}
	}
	return nodes, controller
}

func skewOf(survey survey) time.Duration {
	if survey.Report == nil {
		return 0
	}
	return survey.Report.Now.Sub(survey.Received)
}

func hostPlan(node kubepki.Node, verdict kubepki.Verdict, controlPlanes []kubepki.Node, now time.Time) Host {
	paths := node.Variables.Paths()
	host := Host{
		Findings: append([]finding.Finding{}, verdict.Findings()...), Restarts: map[string]Restart{}, Peers: []string{},
		ConfigDir: paths.ConfigDir, CertDir: paths.CertDir, AllowOutage: node.Variables.AllowOutage, BackupPrefix: node.Variables.EtcdBackupPrefix,
		ManifestDir: paths.ManifestDir,
		Etcdctl:     path.Join(node.Variables.BinDir, "etcdctl"),
		Issues:      slices.ContainsFunc(verdict.Changes, func(c kubepki.Change) bool { return c.Issue != nil }),
	}
	if len(verdict.Changes) > 0 {
		host.Work = ansible.Pack(kubefiles.Work{Paths: paths, Changes: verdict.Changes, Now: now})
	}
	for _, restart := range verdict.Restarts {
		host.Restarts[restart.Component] = Restart{Files: append([]string{}, restart.Files...), Recover: restart.Recover}
	}
	for _, other := range controlPlanes {
		if node.Variables.IsControlPlane() && other.Name() != node.Name() {
			host.Peers = append(host.Peers, other.APIServer())
		}
	}
	return host
}

// batches gives each order to the holder of its CA. What needs no CA goes along with the cluster CA's orders.
func batches(plan kubepki.Plan, targets, controlPlanes []kubepki.Node, now time.Time) []Batch {
	anyone := plan.Authorities[kubepki.ClusterCA].Holder
	all := []Batch{}
	for _, signer := range controlPlanes {
		if signer.Observed == nil {
			continue
		}
		anyone = cmp.Or(anyone, signer.Name())
		batch := kubefiles.Batch{CertDir: signer.Variables.Paths().CertDir, Now: now}
		for _, node := range targets {
			for _, change := range plan.Hosts[node.Name()].Changes {
				if change.Issue != nil && cmp.Or(plan.Authorities[change.Issue.CA].Holder, anyone) == signer.Name() {
					batch.Orders = append(batch.Orders, kubefiles.Order{
						Host: node.Name(), NodeName: node.NodeName(), Name: change.Name, Issue: *change.Issue,
					})
				}
			}
		}
		if len(batch.Orders) > 0 {
			all = append(all, Batch{Signer: signer.Name(), Orders: ansible.Pack(batch)})
		}
	}
	return all
}

func warnOfHosts(task *ansible.Task, surveys []survey, skew time.Duration) {
	const toleratedSkew = 5 * time.Minute
	var warnings grouped
	for _, survey := range surveys {
		if survey.Report == nil {
			warnings.add(survey.Host, fmt.Sprintf("it did not answer, so its certificates are not renewed (%s): %s", finding.HostAbsent, survey.Problem))
		} else if (skewOf(survey) - skew).Abs() > toleratedSkew {
			warnings.add(survey.Host, fmt.Sprintf("its clock is more than five minutes from the cluster's, so new certificates may not be valid there (%s)", finding.ClockSkew))
		}
	}
	for _, line := range warnings.lines() {
		task.Warn("%s", line)
	}
}

// report warns of each fault once, with the hosts that have it, and returns the notes.
func report(task *ansible.Task, plan kubepki.Plan, targets []kubepki.Node) []string {
	var warnings, notes grouped
	for _, finding := range plan.Findings {
		task.Warn("%s", finding)
	}
	for _, finding := range plan.Notes {
		notes.add("control planes", finding.String())
	}
	for _, node := range targets {
		for _, finding := range plan.Hosts[node.Name()].Warnings {
			warnings.add(node.Name(), finding.String())
		}
		for _, finding := range plan.Hosts[node.Name()].Notes {
			notes.add(node.Name(), finding.String())
		}
	}
	for _, line := range warnings.lines() {
		task.Warn("%s", line)
	}
	return notes.lines()
}
