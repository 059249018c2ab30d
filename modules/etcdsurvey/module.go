// Package etcdsurvey is the etcd_survey module.
package etcdsurvey

import (
	"context"
	"slices"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/timer"
)

// Module observes one host for etcd_plan.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_survey",
	Summary: "Observe a host's etcd certificates and what its etcd serves and trusts",
	Description: []string{
		"The first step of the etcd_certs role. It returns no private key.",
		"It changes nothing.",
		"The action plugin joins the report to the host's inventory variables and returns both as survey, for etcd_plan.",
	},
	Examples: `- name: Look at the host
  clustercerts.kubespray.etcd_survey:
  register: looked
`,
}, Run)

// Args are the options.
type Args struct {
	Inventory inventory.Etcd        `json:"inventory" doc:"The host's variables. The action plugin sets this."`
	Client    *inventory.EtcdClient `json:"client" doc:"An entry of etcd_certs_clients. With it, only that client's files are observed."`
}

// Result is what the module returns.
type Result struct {
	Report     *ansible.Packed[etcdpki.Report] `json:"report,omitempty" doc:"What was observed. The action plugin moves it into survey."`
	HoldsCAKey bool                            `json:"holds_ca_key" doc:"Whether the key of a CA in ca.pem is here."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	if args.Client != nil {
		timer.RemindOf(task, *args.Client)
		report, err := etcddir.SurveyClient(*args.Client, args.Inventory)
		return Result{Report: ansible.Pack(report)}, err
	}
	timer.Remind(task, args.Inventory.Name, timer.EtcdPolicy(args.Inventory))
	report, err := etcddir.Survey(context.Background(), args.Inventory)
	if err != nil {
		return Result{}, err
	}
	return Result{Report: ansible.Pack(report), HoldsCAKey: slices.ContainsFunc(report.Dir.CA.Cert.Certs, report.Dir.HoldsKey)}, nil
}
