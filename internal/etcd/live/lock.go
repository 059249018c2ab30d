package live

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// leaderYield is how long the lock must stay free before a leader takes it, so that it goes last.
const leaderYield = 3 * time.Second

// Turn is the right of one member or API server to restart. It lapses by itself if its holder dies.
type Turn struct {
	leases
	id uint64
	// held ends when the lock is lost.
	held   context.Context
	stop   func() bool
	waited bool
	// claim is set where it stands in for the lease.
	claim *claim
}

// await tries until it succeeds. Only errLeaseTaken means that the lock works but stayed taken.
func await(patience time.Duration, try func() error) (waited bool, err error) {
	for deadline, answered := time.Now().Add(patience), time.Now(); ; time.Sleep(2 * pollEvery) {
		err = try()
		taken := errors.Is(err, errLeaseTaken)
		if taken {
			waited, answered = true, time.Now()
		}
		// An election explains a few seconds of errors, but no more.
		hopeless := !taken && (isFinal(err) || time.Since(answered) > 3*callTimeout)
		if err == nil || hopeless || time.Now().After(deadline) {
			return waited, err
		}
	}
}

// acquire waits for this member's turn.
func (l leases) acquire(ctx context.Context, id uint64, yield bool, patience time.Duration) (*Turn, error) {
	if len(l.endpoints) == 0 {
		return nil, errNoMember
	}
	waited, err := await(patience, func() error {
		for free := time.Now(); !l.exists(ctx, id); time.Sleep(2 * pollEvery) {
			if !yield || time.Since(free) >= leaderYield {
				return l.grant(ctx, id)
			}
		}
		return errLeaseTaken
	})
	if err != nil {
		return nil, err
	}
	turn := &Turn{leases: l, id: id, waited: waited}
	turn.held, turn.stop = l.hold(ctx, id)
	return turn, nil
}

// acquireRoll also waits for a run that began under an alarm. Where roles cannot be listed, that could not have made one.
func (l leases) acquireRoll(ctx context.Context, yield bool, patience time.Duration) (*Turn, error) {
	turn, err := l.acquire(ctx, rollLock, yield, patience)
	if err != nil {
		return nil, err
	}
	claims := l.newClaim()
	if _, err := await(patience, func() error { return unlessDenied(claims.contested(ctx)) }); errors.Is(err, errLeaseTaken) {
		turn.End(ctx)
		return nil, err
	}
	return turn, nil
}

func unlessDenied(err error) error {
	if isDenied(err) {
		return nil
	}
	return err
}

// acquireClaim is acquire for a cluster that grants no lease.
func (l leases) acquireClaim(ctx context.Context, patience time.Duration) (*Turn, error) {
	claim := l.newClaim()
	waited, err := await(patience, func() error { return claim.try(ctx) })
	if err != nil {
		return nil, err
	}
	turn := &Turn{leases: l, waited: waited, claim: claim}
	turn.held, turn.stop = keepAlive(ctx, claim.beat)
	return turn, nil
}

// End never revokes a lease that lapsed, since another member may have it by now.
func (l *Turn) End(ctx context.Context) {
	if kept := l.stop(); l.claim != nil {
		l.claim.withdraw(ctx)
	} else if kept {
		l.revoke(ctx, l.id)
	}
}

// followsFailure reports that this roll has failed on another member. A run that
// found the lock free and every member well is a new roll, and clears the mark.
func (l *Turn) followsFailure(ctx context.Context, cluster state.Membership) bool {
	if !l.exists(ctx, rollFailed) {
		return false
	}
	ailing := func(m state.Member) bool { return m.ID != cluster.Self && cluster.Ailment(m) != "" }
	if l.waited || slices.ContainsFunc(cluster.Members, ailing) {
		return true
	}
	l.revoke(ctx, rollFailed)
	return false
}

// IsHeld asks the cluster, since the last renewal may be seconds old.
func (l *Turn) IsHeld(ctx context.Context) bool {
	if l.claim != nil {
		return l.claim.stands(ctx) && l.held.Err() == nil
	}
	alive, _ := l.renew(ctx, l.id)
	return alive && l.held.Err() == nil
}

// takeTurn returns no lock, and no error, where the caller may go on without one.
func (r Roll) takeTurn(ctx context.Context, a *api, outcome *Outcome) (*Turn, error) {
	service, cluster := r.Config.Service, outcome.Before.Cluster
	yield := cluster.Leads() && !r.Serial && len(cluster.Members) > 1
	// Each member's turn may spend the timeout on a snapshot, or on its restart.
	patience := r.Timeout * time.Duration(1+len(cluster.Members))
	turn, err := a.leases(cluster).acquireRoll(ctx, yield, patience)
	// Nothing could tell the other members of a parallel roll that this one failed, so they get no stand-in.
	if noLease := err; isFinal(noLease) && (r.Serial || r.AllowOutage) {
		if turn, err = a.leases(cluster).acquireClaim(ctx, patience); err == nil {
			outcome.warn("%s takes its turn through a role, without the lock in etcd: %v", service, noLease)
		} else if !errors.Is(err, errLeaseTaken) {
			err = fmt.Errorf("%w, and no role can stand in for it: %w", noLease, err)
		}
	}
	switch {
	case err == nil && turn.followsFailure(ctx, cluster):
		turn.End(ctx)
		return nil, finding.Refuse(finding.RestartFailed, "repair that member, then run again",
			"refusing to restart %s: the restart of another member has just failed", service)
	case err == nil:
		return turn, nil
	case errors.Is(err, errLeaseTaken):
		return nil, finding.Refuse(finding.LockUnavailable, "wait for the other run to end", "refusing to restart %s: %v", service, err)
	case r.AllowOutage:
		outcome.warn("%s is restarted without the lock in etcd, which cannot be had: %v", service, err)
		return nil, nil
	}
	if err := etcdplan.Gate(outcome.Before); err != nil {
		return nil, err
	}
	hint := "run this task on one member at a time, and set serial=true"
	if r.Serial {
		hint = "if `etcdctl alarm list` shows NOSPACE, free space and disarm it; " +
			"or see that no other run is at work, and " + outcome.Before.Hints().AllowOutage
	}
	return nil, finding.Refuse(finding.LockUnavailable, hint, "refusing to restart %s: the lock in etcd cannot be had: %v", service, err)
}
