package steps

import (
	"context"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/timer"
)

type auditArgs struct {
	Inventory timer.Variables `json:"inventory"`
	// Objects also reads Secrets and caBundles from this control plane's API server.
	Objects bool `json:"objects"`
}

func surveyAudit(_ *ansible.Task, args auditArgs) (map[string]string, error) {
	settings, err := audit.Variables(args.Inventory).Settings()
	if err != nil {
		return nil, err
	}
	seen := audit.Gather(context.Background(), settings).WithStoredValues(context.Background(), settings)
	if args.Objects {
		seen = seen.WithObjects(settings)
	}
	seen.Timer = timer.On(settings.Etcd.BinDir).Faults(args.Inventory.Policy())
	report, err := seen.Pack()
	return map[string]string{"report": report}, err
}

type judgeArgs struct {
	// Cluster and Source are from the action plugin.
	Cluster ansible.Verbatim `json:"cluster"`
	Source  ansible.Verbatim `json:"source"`

	Groups  inventory.Groups  `json:"groups"`
	Surveys map[string]string `json:"surveys" validate:"required"`
	// Playbooks is the command up to a playbook's file name, with which the fixes start.
	Playbooks string `json:"playbooks"`
	FailOn    string `json:"fail_on" default:"critical" off:"never" validate:"oneof=critical warning never"`
	// OutputDir is for the action plugin, which writes Files there.
	OutputDir string `json:"output_dir"`

	Clients       []inventory.EtcdClient                            `json:"etcd_clients" validate:"dive"`
	ClientSurveys []ansible.Survey[inventory.Etcd, etcdplan.Report] `json:"etcd_client_surveys"`

	Kubeconfigs *ansible.Packed[[]kubeplan.ControllerFile] `json:"kubeconfigs"`
}

type judged struct {
	Verdict audit.Severity    `json:"verdict"`
	Fails   bool              `json:"fails"`
	Summary []string          `json:"summary"`
	Files   map[string]string `json:"files"`
}

// judge succeeds whatever it finds. A host whose survey is missing or damaged is a finding.
func judge(task *ansible.Task, args judgeArgs) (judged, error) {
	cluster := audit.Cluster{
		Name: string(args.Cluster), Inventory: string(args.Source),
		Groups: args.Groups, Playbooks: args.Playbooks, EtcdClients: args.Clients, ClientSurveys: args.ClientSurveys,
	}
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
	return judged{
		Verdict: report.Verdict, Fails: fails, Summary: task.Outcome.Audit.Lines,
		Files: map[string]string{"report.json": report.JSON(), "report.html": report.HTML(), "report.prom": report.Metrics()},
	}, nil
}
