// Package certaudit is the cert_audit module.
package certaudit

import (
	"context"

	"clustercerts/internal/ansible"
	"clustercerts/internal/audit"
	"clustercerts/internal/timer"
)

// Module observes one host for cert_report.
var Module = ansible.Define(ansible.Doc{
	Name:    "cert_audit",
	Summary: "Observe all of a host's certificates and the processes that use them",
	Description: []string{
		"The first step of the cert_audit role. It changes nothing, leaves nothing on the host and returns no private key.",
		"The action plugin joins the report to the host's inventory variables and returns both as survey, for cert_report.",
	},
	Examples: `- name: Look at the host
  clustercerts.kubespray.cert_audit:
  ignore_unreachable: true
  register: looked
`,
}, run)

// Args are the options.
type Args struct {
	Inventory timer.Variables `json:"inventory" doc:"The host's variables. The action plugin sets this."`
	Objects   bool            `json:"objects" default:"false" doc:"Also read Secrets and caBundles from this control plane's API server."`
}

// Result is what the module returns.
type Result struct {
	Report string `json:"report,omitempty" doc:"What was observed. The action plugin moves it into survey."`
}

func run(_ *ansible.Task, args Args) (Result, error) {
	settings, err := audit.Variables(args.Inventory).Settings()
	if err != nil {
		return Result{}, err
	}
	seen := audit.Gather(context.Background(), settings)
	if args.Objects {
		seen = seen.WithObjects(settings)
	}
	seen.Timer = timer.On(settings.Etcd.BinDir).Faults(args.Inventory.Policy())
	report, err := seen.Pack()
	return Result{Report: report}, err
}
