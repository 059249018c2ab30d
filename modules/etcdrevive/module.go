// Package etcdrevive is the etcd_revive module.
package etcdrevive

import (
	"context"
	"fmt"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcd"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/history"
)

// Module restarts a member of a cluster that has no quorum to protect.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_revive",
	Summary: "Start or restart an etcd member with no quorum gate, for recover_etcd.yml",
	Description: []string{
		"It checks only that the files would let the member start, and never touches the data. This can cause an outage.",
		"It does not wait, since the member may need the others for quorum. Follow it with etcd_wait.",
	},
	Examples: `- name: Restart every member at once
  clustercerts.kubespray.etcd_revive:
`,
}, Run)

// Args are the options.
type Args struct{ etcd.Target }

// Result is what the module returns.
type Result struct {
	PIDBefore int `json:"pid_before" doc:"The process that is being replaced, or 0."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	config, installed, err := args.Load()
	if err != nil {
		return Result{}, err
	}
	if !installed {
		return Result{}, fmt.Errorf("%s is not installed: there is no %s", args.Service, args.Path())
	}
	if task.CheckMode {
		task.Changed = true
		task.Outcome.Restarted(args.Service, nil)
		return Result{}, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(args.Timeout)*time.Second)
	defer cancel()
	process, err := config.ObservePorts(ctx)
	if err == nil {
		err = etcdpki.CheckStart(process, task.Now)
	}
	if err != nil {
		return Result{}, err
	}
	task.Changed = true
	history.Restart(args.Service, nil)
	task.Outcome.Restarted(args.Service, nil)
	return Result{PIDBefore: process.PID}, args.Unit().Restart(ctx)
}
