// Package kuberequest is the kube_request module.
package kuberequest

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/signer"
)

// Module makes a host's signing requests.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_request",
	Summary: "Make the signing requests for a host's Kubernetes certificates",
	Description: []string{
		"The third step of the kube_certs role. A request proves possession of a key and claims nothing.",
		"Where a new key is needed it is made here, and waits under a hidden name until kube_cert installs it. Check mode does nothing.",
	},
	Examples: `- name: Ask for certificates
  clustercerts.kubespray.kube_request:
    work: "{{ plan.hosts[inventory_hostname].work }}"
  register: asked
`,
}, run)

// Args are the options.
type Args struct {
	Work *ansible.Packed[kubepki.Work] `json:"work" validate:"required" doc:"This host's work, from kube_plan."`
}

// Result is what the module returns.
type Result struct {
	Requests *ansible.Packed[signer.Request] `json:"requests,omitempty" doc:"For kube_sign."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	if task.CheckMode {
		return Result{}, nil
	}
	requests, err := kubefiles.Request(args.Work.Value)
	return Result{Requests: ansible.Pack(requests)}, err
}
