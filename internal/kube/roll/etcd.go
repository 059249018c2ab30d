package roll

import (
	"context"
	"errors"

	etcdlive "clustercerts/internal/etcd/live"
	"clustercerts/internal/finding"
	kubeplan "clustercerts/internal/kube/plan"
)

// rollEtcd leaves the evidence, the quorum gate and the snapshot to the roll that every etcd member goes through.
func (r restart) rollEtcd() (Result, error) {
	process, running := r.component.Find()
	if !running {
		r.Warn("etcd is not running; it will load its files when it starts")
		return Result{State: NotRunning}, nil
	}
	config, err := etcdlive.NewConfig(kubeplan.KubeadmEtcd, etcdlive.ParseFlags(r.component.Pod().ArgsOnHost(process.Args)))
	if err != nil {
		return Result{}, err
	}
	config.OfKubeadm = true
	roll := etcdlive.Roll{
		Config: config, Policy: "drift", Serial: true, AllowOutage: r.AllowOutage, CheckMode: r.CheckMode,
		BackupPrefix: r.BackupPrefix, Etcdctl: r.Etcdctl, Timeout: r.Timeout, Log: r.component.Log,
		Restart: func(context.Context) error {
			if err := r.stop(process); err != nil {
				return err
			}
			return r.awaitProcess(process.PID, func() error { return nil })
		},
	}
	if !r.startable() {
		roll.Policy = "never"
	}
	outcome, err := roll.Run(context.Background())
	for _, warning := range outcome.Warnings {
		r.Warn("%s", warning)
	}
	result := Result{State: Current, Reasons: outcome.Drift, Changed: outcome.Restarted}
	switch {
	case outcome.Restarted:
		result.State = Restarted
	case len(outcome.Drift) > 0:
		result.State = Pending
	}
	refusal, refused := errors.AsType[*finding.Refusal](err)
	switch {
	case refused && refusal.Code == finding.DriftUnknown:
		// A member that waits for quorum cannot tell, and the turn of the member that it waits for is yet to come.
		r.Warn("%s", refusal.Message)
		return result, nil
	case err == nil && result.State == Pending:
		r.warnUnstartable()
	}
	return result, err
}
