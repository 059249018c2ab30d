// Package etcdcheck is the etcd_check module.
package etcdcheck

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
)

// Module is the closing check of a round.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_check",
	Summary: "Connect to every running member with this host's own files",
	Description: []string{
		"The last step of a round that changed something. It fails when a member rejects the host, or the host does not trust a member.",
		"A member that does not answer at all draws a warning. It changes nothing, and does nothing in check mode.",
	},
	Examples: `- name: Connect with the files as they are now
  clustercerts.kubespray.etcd_check:
    check: "{{ plan.checks[inventory_hostname] }}"
  when: inventory_hostname in plan.checks
`,
}, Run)

// Args are the options.
type Args struct {
	Check *ansible.Packed[etcdpki.Check] `json:"check" validate:"required" doc:"This host's entry in the checks of etcd_plan."`
}

// Result is what the module returns.
type Result struct {
	Connected int `json:"connected" doc:"How many connections worked."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	if task.CheckMode {
		return Result{}, nil
	}
	connected, silent, err := etcddir.Check(args.Check.Value)
	for _, port := range silent {
		task.Warn("%s could not try its certificates on %s", args.Check.Value.Host, port)
	}
	task.Outcome.Connections = connected
	return Result{Connected: connected}, err
}
