package steps

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"clustercerts/internal/ansible"
	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/report/history"
)

type reviveArgs struct {
	etcdlive.Target
	// Wait is for a second call, once all members are started, since each may need the others for quorum.
	Wait bool `json:"wait"`
	// Replaces is a process that must have ended by then.
	Replaces int `json:"replaces"`
}

// revive restarts a member with no gate, in a cluster that has no quorum to protect. It never touches the data.
func revive(task *ansible.Task, args reviveArgs) (none struct{}, _ error) {
	config, installed, err := args.Load()
	if err != nil || !installed {
		return none, cmp.Or(err, fmt.Errorf("%s is not installed: there is no %s", args.Service, args.Path()))
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(args.Timeout)*time.Second)
	defer cancel()
	switch {
	case task.CheckMode:
	case args.Wait:
		if _, err := config.AwaitHealthy(ctx, args.Replaces); err != nil {
			return none, finding.Refuse(finding.RestartFailed, "repair this member, then run again",
				"%s did not come back: %v\n%s", args.Service, err, args.Unit().Journal())
		}
	default:
		process, unseen := config.ObservePorts(ctx)
		if err := cmp.Or(unseen, etcdplan.CheckStart(process, task.Now)); err != nil {
			return none, err
		}
		history.Restart(args.Service, nil)
		err = args.Unit().Restart(ctx)
	}
	if task.Changed = !args.Wait; task.Changed {
		task.Outcome.Restarted(args.Service, nil)
	}
	return none, err
}
