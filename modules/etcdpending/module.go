// Package etcdpending is the etcd_pending module.
package etcdpending

import (
	"context"
	"path"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcd"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/state"
)

// Module lists the restarts that one member needs after Kubespray's etcd role.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_pending",
	Summary: "List the restarts that a member needs, once Kubespray has written its settings and binary",
	Description: []string{
		"A step of the role that wraps Kubespray's. It changes nothing.",
		"Join the lists of all members, sort them by rank, and give them to the etcd_restart role.",
	},
	Examples: `- name: Look at the member
  clustercerts.kubespray.etcd_pending:
    asked: [etcd]
  register: pending
`,
}, Run)

// Args are the options.
type Args struct {
	Inventory inventory.Etcd `json:"inventory" doc:"The host's variables. The action plugin sets this."`
	Asked     []string       `json:"asked" doc:"The services whose restart Kubespray has asked for."`
}

// Result is what the module returns.
type Result struct {
	Turns []Turn `json:"turns" doc:"An entry of etcd_restart_members for each service that has drifted."`
}

// Turn holds the options for one restart.
type Turn struct {
	Rank         string                             `json:"rank" doc:"Its place in the roll."`
	Host         string                             `json:"host" doc:"The member."`
	Service      string                             `json:"service" doc:"etcd or etcd-events."`
	EnvFile      string                             `json:"env_file" doc:"Its settings."`
	Command      string                             `json:"restart_command" doc:"What restarts it, if not systemd."`
	Timeout      int                                `json:"timeout" doc:"Seconds to wait for it."`
	AllowOutage  bool                               `json:"allow_outage" doc:"Whether quorum may be lost."`
	BackupPrefix string                             `json:"backup_prefix" doc:"Where the snapshot goes."`
	Etcdctl      string                             `json:"etcdctl" doc:"What takes it."`
	Planned      *ansible.Packed[[]finding.Finding] `json:"planned,omitempty" doc:"In check mode, the drift that Kubespray would cause."`
}

// Run is the module.
func Run(task *ansible.Task, args Args) (Result, error) {
	host := etcdpki.Host{Name: string(args.Inventory.Name), Vars: args.Inventory, InPlay: true}
	result := Result{Turns: []Turn{}}
	for _, service := range inventory.EtcdServices {
		process, err := etcd.Target{Service: service, EnvFile: host.Vars.EnvFile(service)}.Observe(context.Background())
		if err != nil {
			return result, err
		}
		// Check mode has not started a stopped member, as a real run would have.
		asked := slices.Contains(args.Asked, service) && (process.Running || !task.CheckMode)
		needed, warnings, err := etcdpki.AfterKubespray(host, process, asked, time.Now())
		if err != nil {
			return result, err
		}
		for _, warning := range warnings {
			task.Warn("%s", warning)
		}
		turn := newTurn(host, process)
		if task.CheckMode && asked {
			needed, turn.Planned = true, ansible.Pack([]finding.Finding{
				{Code: finding.SettingsNotLoaded, Path: turn.EnvFile, Message: "Kubespray would change it, or etcd's version"},
			})
		}
		if needed {
			result.Turns = append(result.Turns, turn)
		}
	}
	return result, nil
}

func newTurn(host etcdpki.Host, process state.EtcdProcess) Turn {
	vars := host.Vars
	return Turn{
		Rank: etcdpki.TurnRank(process), Host: host.Name, Service: process.Service, EnvFile: vars.EnvFile(process.Service),
		Command: vars.RestartCommand, Timeout: vars.RestartTimeout, AllowOutage: vars.AllowOutage,
		BackupPrefix: vars.BackupPrefix, Etcdctl: path.Join(vars.BinDir, "etcdctl"),
	}
}
