package steps

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"clustercerts/internal/ansible"
	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
)

type upgradeArgs struct {
	Inventory inventory.Etcd `json:"inventory"`
	Version   string         `json:"version" validate:"required"`
	Events    bool           `json:"events" default:"false"`
}

type upgrade struct {
	Services []string          `json:"services"`
	Settings map[string]string `json:"settings"`
}

// surveyUpgrade comes before Kubespray replaces a member's binary. It says which services must first start once, and with which settings.
func surveyUpgrade(_ *ansible.Task, args upgradeArgs) (upgrade, error) {
	ctx, vars, result := context.Background(), args.Inventory, upgrade{Services: []string{}, Settings: map[string]string{}}
	wanted := etcdplan.ParseVersion(args.Version)
	if wanted == nil {
		return result, finding.Refuse(finding.BadInventory, "write it like 3.6.10", "etcd_version is %q", args.Version)
	}
	for _, service := range inventory.EtcdServices {
		process, err := etcdlive.Target{Service: service, EnvFile: vars.EnvFile(service)}.Observe(ctx)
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
		settings, err := etcdplan.PrepareUpgrade(process, installed, wanted)
		if err != nil {
			return result, err
		}
		if len(settings) > 0 {
			result.Services, result.Settings = append(result.Services, service), settings
		}
	}
	return result, nil
}

func installedVersion(ctx context.Context, vars inventory.Etcd, service string) (etcdplan.Version, error) {
	program, docker := path.Join(vars.BinDir, "etcd"), vars.DeploymentType == "docker"
	if docker {
		program = path.Join(vars.BinDir, service)
	}
	version, err := etcdlive.InstalledVersion(ctx, program, docker)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, finding.Refuse(finding.UpgradeUnsafe, "put back the program that it last ran, or delete it so that Kubespray installs it",
			"cannot tell which version %s has: %v", service, err)
	}
	return version, nil
}
