// Package etcdwait is the etcd_wait module.
package etcdwait

import (
	"context"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcd"
	"clustercerts/internal/finding"
)

// Module waits for a member.
var Module = ansible.Define(ansible.Doc{
	Name:        "etcd_wait",
	Summary:     "Wait until an etcd member follows the leader and has caught up",
	Description: []string{"It changes nothing, and does not wait in check mode. A failure has the end of the member's journal."},
	Examples: `- name: Wait for the new process
  clustercerts.kubespray.etcd_wait:
    replaces: "{{ revived.pid_before }}"
`,
}, Run)

// Args are the options.
type Args struct {
	etcd.Target
	Replaces int `json:"replaces" default:"0" doc:"A process that must have ended first."`
}

// Result is what the module returns.
type Result struct {
	PID int `json:"pid" doc:"The member's process."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	config, installed, err := args.Load()
	if err != nil || !installed || task.CheckMode {
		return Result{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(args.Timeout)*time.Second)
	defer cancel()
	process, err := config.AwaitHealthy(ctx, args.Replaces)
	if err != nil {
		return Result{}, finding.Refuse(finding.RestartFailed, "repair this member, then run again",
			"%s did not come back: %v\n%s", args.Service, err, args.Unit().Journal())
	}
	return Result{PID: process.PID}, nil
}
