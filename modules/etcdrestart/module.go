// Package etcdrestart is the etcd_restart_if_drift module.
package etcdrestart

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/ansible"
	etcdlive "clustercerts/internal/etcd/live"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// Module restarts one member if its process differs from its files.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_restart_if_drift",
	Summary: "Restart an etcd member that serves or trusts something other than its files, without costing quorum",
	Description: []string{
		"Compares the served serial and the trusted CAs with the disk, on the client and the peer port.",
		"etcd reads a new leaf at once, so that needs no restart. It reads its CA file only at start, so that does.",
		"So do a setting in the env file and a binary that the process has not loaded. Those wait while another member is down.",
		"Before a restart it proves that the files would work and that the other members hold quorum, and takes a snapshot. " +
			"Afterwards it waits for the member to catch up.",
		"It is safe to run on all members at once. They take turns through a lock in etcd, the leader last.",
		"It never starts a member that is stopped.",
	},
	Diff: "Shows the drift that a restart ends.",
	Examples: `- name: Load a changed ca.pem
  clustercerts.kubespray.etcd_restart_if_drift:

- name: Restart etcd-events after any change to its files
  clustercerts.kubespray.etcd_restart_if_drift:
    service: etcd-events
    restart: change
`,
}, Run)

// Args are the options.
type Args struct {
	etcdlive.Target
	Restart      string                            `json:"restart" default:"drift" validate:"oneof=drift change never" doc:"drift restarts only when it is needed, change also when a file is newer than the process, and never only reports."`
	AllowOutage  bool                              `json:"allow_outage" default:"false" doc:"Restart even if that costs quorum, as it must with one or two members."`
	Serial       bool                              `json:"serial" default:"false" doc:"Your word that this runs on one member at a time. Where etcd grants no lease, an empty role then serves as the lock."`
	Snapshot     bool                              `json:"snapshot" default:"true" doc:"Take a snapshot first. Members that run in parallel take one between them."`
	Saved        []string                          `json:"saved" doc:"The services that have had their snapshot from an earlier member, and need no other."`
	BackupPrefix string                            `json:"backup_prefix" default:"/var/backups" validate:"abspath" doc:"Snapshots go to clustercerts-snapshots in this directory. The last three are kept."`
	Etcdctl      string                            `json:"etcdctl" default:"/usr/local/bin/etcdctl" doc:"The program that takes the snapshot. Failing that, the PATH is searched."`
	Planned      ansible.Packed[[]finding.Finding] `json:"planned" doc:"From the roles' plan. In check mode, the drift that the unwritten files would cause."`
}

// Result is what the module returns.
type Result struct {
	State        string            `json:"state" doc:"One of current, drifted, restarted, not_running and not_installed."`
	Restarted    bool              `json:"restarted" doc:"Whether it was restarted or, in check mode, would be."`
	Reasons      []finding.Finding `json:"reasons" doc:"The drift that was found, with its evidence."`
	ServedSerial string            `json:"served_serial" doc:"The serial that the client port serves now."`
	DiskSerial   string            `json:"disk_serial" doc:"The serial on disk."`
	PIDBefore    int               `json:"pid_before" doc:"The process before, or 0."`
	PIDAfter     int               `json:"pid_after" doc:"The process afterwards, or 0."`
	Snapshot     string            `json:"snapshot,omitempty" doc:"The snapshot's path."`
	Saved        []string          `json:"saved" doc:"The value of saved for the next member."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	args.Snapshot = args.Snapshot && !slices.Contains(args.Saved, args.Service)
	result, err := restart(task, args)
	if result.Saved = append([]string{}, args.Saved...); result.Snapshot != "" {
		result.Saved = append(result.Saved, args.Service)
	}
	return result, err
}

func restart(task *ansible.Task, args Args) (Result, error) {
	config, installed, err := args.Load()
	if err != nil || !installed {
		task.Message = fmt.Sprintf("%s is not installed: there is no %s", args.Service, args.Path())
		return Result{State: "not_installed", Reasons: []finding.Finding{}}, err
	}
	unit := args.Unit()
	unit.Wait = true
	roll := etcdlive.Roll{
		Config: config, Restart: unit.Restart, Reload: unit.Reload, Log: unit.Journal, Policy: args.Restart, Planned: args.Planned.Value,
		Serial: args.Serial, AllowOutage: args.AllowOutage, CheckMode: task.CheckMode,
		Etcdctl: args.Etcdctl, Timeout: time.Duration(args.Timeout) * time.Second,
	}
	if args.Snapshot {
		roll.BackupPrefix = args.BackupPrefix
	}
	outcome, err := roll.Run(context.Background())
	if task.Changed, task.Warnings = outcome.Restarted, outcome.Warnings; outcome.Restarted {
		task.Outcome.Restarted(args.Service, outcome.Drift)
	}
	return Result{
		State: describe(task, args.Service, outcome, err), Restarted: outcome.Restarted, Snapshot: outcome.Snapshot,
		Reasons: append([]finding.Finding{}, outcome.Drift...), PIDBefore: outcome.Before.PID, PIDAfter: outcome.After.PID,
		ServedSerial: pki.Serial(outcome.After.Client.Served.Leaf()), DiskSerial: pki.Serial(outcome.Before.Client.Pair.Leaf()),
	}, err
}

func describe(task *ansible.Task, service string, outcome etcdlive.Outcome, err error) (state string) {
	var drift strings.Builder
	for _, finding := range outcome.Drift {
		fmt.Fprintln(&drift, finding)
	}
	switch {
	case outcome.Restarted:
		task.Message = service + " is restarted: " + outcome.Drift[0].String()
		task.Diffs = []ansible.Diff{{Path: service, Before: drift.String(), After: "restarted\n"}}
		return "restarted"
	case !outcome.Before.Running:
		task.Message = service + " is stopped, and is left so"
		return "not_running"
	case len(outcome.Drift) > 0:
		if task.Message = service + " is not restarted: " + outcome.Drift[0].String(); err == nil {
			task.Warn("%s", task.Message)
		}
		return "drifted"
	default:
		task.Message = service + " serves and trusts what is on disk"
		return "current"
	}
}
