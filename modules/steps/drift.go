package steps

import (
	"context"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/modules/round"
)

type driftArgs struct {
	Inventory inventory.Etcd `json:"inventory"`
	// Asked are the services whose restart Kubespray has asked for.
	Asked []string `json:"asked"`
}

type drift struct {
	Turns []round.Member `json:"turns"`
}

// surveyDrift lists the restarts that a member needs, once Kubespray has written its settings and binary.
func surveyDrift(task *ansible.Task, args driftArgs) (drift, error) {
	host := etcdplan.Host{Name: string(args.Inventory.Name), Vars: args.Inventory, InPlay: true}
	result := drift{Turns: []round.Member{}}
	for _, service := range inventory.EtcdServices {
		process, err := etcdlive.Target{Service: service, EnvFile: host.Vars.EnvFile(service)}.Observe(context.Background())
		if err != nil {
			return result, err
		}
		// Check mode has not started a stopped member, as a real run would have.
		asked := slices.Contains(args.Asked, service) && (process.Running || !task.CheckMode)
		needed, warnings, err := etcdplan.AfterKubespray(host, process, asked, time.Now())
		if err != nil {
			return result, err
		}
		for _, warning := range warnings {
			task.Warn("%s", warning)
		}
		turn := round.MemberOf(host, service)
		turn.Rank = etcdplan.TurnRank(process)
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
