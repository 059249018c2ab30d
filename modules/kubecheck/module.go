// Package kubecheck is the kube_check module.
package kubecheck

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
)

// Module is the closing check of a run.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_check",
	Summary: "Log in to the API server, the kubelet and etcd with this host's own files",
	Description: []string{
		"The last step of the kube_certs role. It fails when a server rejects a login, or a kubeconfig does not trust its server.",
		"A server that does not answer at all draws a warning. It changes nothing, and does nothing in check mode.",
	},
	Examples: `- name: Connect with the files as they are now
  clustercerts.kubespray.kube_check:
    check: "{{ plan.hosts[inventory_hostname].check }}"
  when: plan.hosts[inventory_hostname].check is defined
`,
}, run)

// Args are the options.
type Args struct {
	Check *ansible.Packed[kubepki.Check] `json:"check" validate:"required" doc:"This host's check, from kube_plan."`
}

// Result is what the module returns.
type Result struct {
	Connected int `json:"connected" doc:"How many logins worked."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	if task.CheckMode {
		return Result{}, nil
	}
	connected, silent, err := kubefiles.Check(args.Check.Value)
	for _, login := range silent {
		task.Warn("could not try %s", login)
	}
	task.Outcome.Connections = connected
	return Result{Connected: connected}, err
}
