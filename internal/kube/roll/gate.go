package roll

import (
	"context"
	"errors"
	"time"

	etcdlive "clustercerts/internal/etcd/live"
	"clustercerts/internal/finding"
	"clustercerts/internal/kube/atrest"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/service"
)

// peerTime lets a peer get over a restart of its own.
const peerTime = 30 * time.Second

// runInTurn holds the API servers' lock from before the gate until the new process is ready.
func (r restart) runInTurn(old service.Process, reasons []finding.Finding) (Result, error) {
	refused := Result{State: Pending, Reasons: reasons}
	// Neither the gate nor the wait for the new process could see anything.
	if _, err := kubelive.ProbeCA(r.component.Paths); err != nil {
		return refused, err
	}
	ctx, peers := context.Background(), kubelive.OtherHosts(r.Peers, r.Port)
	lock := func() error { return nil }
	if len(peers) > 0 && old.PID != 0 && !r.CheckMode {
		turn, err := r.etcdOf(old).TakeAPIServerTurn(ctx, r.Timeout*time.Duration(1+len(peers)))
		if _, taken := errors.AsType[*finding.Refusal](err); taken {
			return refused, err
		}
		lock = func() error { return err }
		if turn != nil {
			defer turn.End(ctx)
			lock = func() error {
				if !turn.IsHeld(ctx) {
					return errors.New("it lapsed while this run waited")
				}
				return nil
			}
		}
	}
	if err := r.checkGate(peers, lock); err != nil {
		return refused, err
	}
	// The run that had the lock may have restarted this very server.
	if now, _ := r.component.Find(); now.PID != old.PID {
		var err error
		if reasons, err = r.reasons(); err != nil || len(reasons) == 0 {
			return Result{State: Current}, err
		}
		old, _ = r.component.Find()
	}
	return r.replace(old, reasons)
}

// isAlone reports the cluster's only control plane.
func (r restart) isAlone() bool { return len(kubelive.OtherHosts(r.Peers, r.Port)) == 0 }

func (r restart) etcdOf(apiServer service.Process) etcdlive.Client {
	return atrest.EtcdOf(r.component.Pod().ArgsOnHost(apiServer.Args))
}

// checkGate asks both sides again while it waits, since this server may fail meanwhile as another may come back.
func (r restart) checkGate(peers []string, lock func() error) error {
	return kubelive.Await(r.patience(peerTime), func() error {
		warning, err := kubeplan.APIServerGate{
			Alone: len(peers) == 0, AllowOutage: r.AllowOutage,
			Own: r.component.Ready(), Peers: kubelive.AnyAPIServerReady(peers, r.component.Paths), Lock: lock(),
		}.Decide()
		if warning != "" {
			r.Warn("%s", warning)
		}
		return err
	})
}
