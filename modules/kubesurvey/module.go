// Package kubesurvey is the kube_survey module.
package kubesurvey

import (
	"context"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/timer"
)

// Module observes one host for kube_plan.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_survey",
	Summary: "Observe a host's Kubernetes certificates and the processes that use them",
	Description: []string{
		"The first step of the kube_certs role. It needs no working API and returns no private key.",
		"It changes nothing.",
		"The action plugin joins the report to the host's inventory variables and returns both as survey, for kube_plan.",
	},
	Examples: `- name: Look at the host
  clustercerts.kubespray.kube_survey:
  register: looked
`,
}, Run)

// Args are the options.
type Args struct {
	Inventory inventory.Kube `json:"inventory" doc:"The host's variables. The action plugin sets this."`
	Use       bool           `json:"use" default:"false" doc:"Also see who trusts the CAs and who relies on them, for the goals renew and rotate."`
	Objects   bool           `json:"objects" default:"false" doc:"With use, also read pods, Secrets and ConfigMaps from this control plane's API server."`
}

// Result is what the module returns.
type Result struct {
	Report  *ansible.Packed[kubepki.Host] `json:"report,omitempty" doc:"What was observed. The action plugin moves it into survey."`
	Serials []string                      `json:"serials,omitempty" doc:"The serial of each certificate."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	timer.Remind(task, args.Inventory.Name, timer.KubePolicy(args.Inventory))
	host, err := observe.Kube(args.Inventory.Paths())
	if err != nil {
		return Result{}, err
	}
	if args.Inventory.Prune && args.Inventory.IsControlPlane() {
		host.FullNames = observe.FullNames(host.Hostname)
	}
	if args.Use {
		host.Use = observe.KubeUse(context.Background(), args.Inventory.Paths(), host, args.Objects)
		host.Now = time.Now() // Reading a large cluster's objects must not look like a clock that is behind.
	}
	return Result{Report: ansible.Pack(host), Serials: host.Serials()}, nil
}
