// Package renewsurvey is the renew_survey module.
package renewsurvey

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/kubepki"
	"clustercerts/modules/etcdsurvey"
	"clustercerts/modules/kubesurvey"
)

// Module observes one host for both plans.
var Module = ansible.Define(ansible.Doc{
	Name:    "renew_survey",
	Summary: "Do the work of etcd_survey and kube_survey in one execution",
	Description: []string{
		"The first step of renew.yml. It changes nothing and returns no private key.",
		"Its result is that of etcd_survey, and it fails where that would.",
		"On a Kubernetes node the action plugin adds kube_survey, for kube_plan. If that half fails, it adds kube_failed instead.",
	},
	Examples: `- name: Look at the host
  clustercerts.kubespray.renew_survey:
  register: looked
`,
}, run)

// Args are the options.
type Args struct {
	etcdsurvey.Args
	// Unchecked here, so that a bad value fails only its own half.
	KubeInventory ansible.Variables `json:"kube_inventory" doc:"The variables for kube_survey. The action plugin sets this."`
}

// Result is what the module returns.
type Result struct {
	etcdsurvey.Result
	KubeReport *ansible.Packed[kubepki.Host] `json:"kube_report,omitempty" doc:"The action plugin moves it into kube_survey."`
}

func run(task *ansible.Task, args Args) (result Result, err error) {
	if result.Result, err = etcdsurvey.Run(task, args.Args); err != nil {
		return result, err
	}
	// kube_survey, which renew.yml then runs, says what is wrong.
	var kube kubesurvey.Args
	if ansible.Decode(args.KubeInventory, &kube.Inventory) == nil {
		if seen, failure := kubesurvey.Run(task, kube); failure == nil {
			result.KubeReport = seen.Report
		}
	}
	return result, nil
}
