// Package etcdupgrade is the etcd_upgrade_check module.
package etcdupgrade

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcd"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
)

// Module checks one member before Kubespray replaces its binary.
var Module = ansible.Define(ansible.Doc{
	Name:    "etcd_upgrade_check",
	Summary: "Check that a member can go to another version of etcd, and say how it must be prepared",
	Description: []string{
		"A step of the role that wraps Kubespray's. It changes nothing.",
		"Only the step from 3.5 to 3.6 needs anything: 3.5.26 or later, and one start with settings that clear the v2 log.",
	},
	Examples: `- name: Check the member
  clustercerts.kubespray.etcd_upgrade_check:
    version: 3.6.10
  register: upgrade
`,
}, Run)

// Args are the options.
type Args struct {
	Inventory inventory.Etcd `json:"inventory" doc:"The host's variables. The action plugin sets this."`
	Version   string         `json:"version" validate:"required" doc:"The version to go to."`
	Events    bool           `json:"events" default:"false" doc:"Whether Kubespray runs etcd-events too. etcd_extra_vars may have turned v2 on there."`
}

// Result is what the module returns.
type Result struct {
	Services []string          `json:"services" doc:"Those of etcd and etcd-events that must be started once before the upgrade."`
	Settings map[string]string `json:"settings" doc:"The variables to start them with."`
}

// Run is the module.
func Run(_ *ansible.Task, args Args) (Result, error) {
	ctx, vars, result := context.Background(), args.Inventory, Result{Services: []string{}, Settings: map[string]string{}}
	wanted := etcdpki.ParseVersion(args.Version)
	if wanted == nil {
		return result, finding.Refuse(finding.BadInventory, "write it like 3.6.10", "etcd_version is %q", args.Version)
	}
	for _, service := range inventory.EtcdServices {
		process, err := etcd.Target{Service: service, EnvFile: vars.EnvFile(service)}.Observe(ctx)
		if err != nil {
			return result, err
		}
		if !process.HasData || service != "etcd" && !args.Events {
			continue
		}
		installed, err := installedVersion(ctx, vars, service)
		if err != nil {
			return result, err
		}
		settings, err := etcdpki.PrepareUpgrade(process, installed, wanted)
		if err != nil {
			return result, err
		}
		if len(settings) > 0 {
			result.Services, result.Settings = append(result.Services, service), settings
		}
	}
	return result, nil
}

func installedVersion(ctx context.Context, vars inventory.Etcd, service string) (etcdpki.Version, error) {
	program, docker := path.Join(vars.BinDir, "etcd"), vars.DeploymentType == "docker"
	if docker {
		program = path.Join(vars.BinDir, service)
	}
	version, err := etcd.InstalledVersion(ctx, program, docker)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, finding.Refuse(finding.UpgradeUnsafe, "put back the program that it last ran, or delete it so that Kubespray installs it",
			"cannot tell which version %s has: %v", service, err)
	}
	return version, nil
}
