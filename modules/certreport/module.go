// Package certreport is the cert_report module.
package certreport

import (
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/outcome"
)

// Module judges the whole cluster.
var Module = ansible.Define(ansible.Doc{
	Name:    "cert_report",
	Summary: "Judge every host's certificates and render the reports",
	Description: []string{
		"The second step of the cert_audit role. It reads and changes nothing on its host, and returns the reports as text.",
		"It succeeds whatever it finds. A host whose survey is missing or damaged is a finding.",
	},
	Examples: `- name: Judge
  clustercerts.kubespray.cert_report:
    groups: "{{ groups }}"
    surveys: "{{ dict(ansible_play_hosts_all | zip(ansible_play_hosts_all | map('extract', hostvars, ['looked', 'survey']))) }}"
  run_once: true
  register: report
`,
}, run)

// Args are the options.
type Args struct {
	Groups    inventory.Groups  `json:"groups" doc:"Ansible's groups variable."`
	Surveys   map[string]string `json:"surveys" validate:"required" doc:"The survey from cert_audit, by host. Give those of all members and control planes."`
	Playbooks string            `json:"playbooks" doc:"The command up to a playbook's file name, with which the fixes start."`
	FailOn    string            `json:"fail_on" default:"critical" off:"never" validate:"oneof=critical warning never" doc:"The verdict from which fails is true."`
	OutputDir string            `json:"output_dir" doc:"A directory on the controller, in which the action plugin writes the reports."`

	Clients       []inventory.EtcdClient                           `json:"etcd_clients" validate:"dive" doc:"The declared clients of etcd."`
	ClientSurveys []ansible.Survey[inventory.Etcd, etcdpki.Report] `json:"etcd_client_surveys" doc:"The result of etcd_survey for each of those."`

	Kubeconfigs *ansible.Packed[[]kubepki.ControllerFile] `json:"kubeconfigs" doc:"From kubeconfig_survey."`
}

// Result is what the module returns.
type Result struct {
	Verdict audit.Severity    `json:"verdict" doc:"ok, warning or critical."`
	Fails   bool              `json:"fails" doc:"Whether the verdict has reached fail_on. The task itself does not fail for it."`
	Summary []string          `json:"summary" doc:"The worst findings, in lines for a terminal."`
	Files   map[string]string `json:"files" doc:"The content of report.json, report.html and report.prom, by name."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	cluster := audit.Cluster{Groups: args.Groups, Playbooks: args.Playbooks, EtcdClients: args.Clients, ClientSurveys: args.ClientSurveys}
	if args.Kubeconfigs != nil {
		cluster.Kubeconfigs = args.Kubeconfigs.Value
	}
	// In the inventory's order, which a dictionary has lost.
	for _, name := range slices.Concat(args.Groups.All(), slices.Sorted(maps.Keys(args.Surveys))) {
		if text, given := args.Surveys[name]; given {
			survey := audit.ReadSurvey(name, text, args.Groups)
			if cluster.Surveys = append(cluster.Surveys, survey); survey.Received.After(cluster.Now) {
				cluster.Now = survey.Received
			}
			delete(args.Surveys, name)
		}
	}
	if !cluster.Now.After(time.Unix(0, 0)) {
		cluster.Now = task.Now
	}
	report := cluster.Judge()
	fails := report.Verdict == audit.Critical && args.FailOn != "never" || string(report.Verdict) == args.FailOn
	task.Outcome.Audit = &outcome.Audit{Verdict: string(report.Verdict), Fails: fails, Lines: report.Summary()}
	return Result{
		Verdict: report.Verdict, Fails: fails, Summary: task.Outcome.Audit.Lines,
		Files: map[string]string{"report.json": report.JSON(), "report.html": report.HTML(), "report.prom": report.Metrics()},
	}, nil
}
