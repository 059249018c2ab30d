package etcd

import (
	"context"
	"errors"
	"slices"
	"time"

	"clustercerts/internal/policy"
)

// leaderYield is how long the lock must stay free before a leader takes it, so that it goes last.
const leaderYield = 3 * time.Second

// lock is one member's turn in a roll.
type lock struct {
	leases
	id uint64
	// held ends when the lock is lost.
	held   context.Context
	stop   func() bool
	waited bool
}

// acquire waits for this member's turn. Only errLeaseTaken means that the lock works but stayed taken.
func (l leases) acquire(ctx context.Context, id uint64, yield bool, patience time.Duration) (*lock, error) {
	if len(l.endpoints) == 0 {
		return nil, errNoMember
	}
	waited := false
	deadline, free, answered := time.Now().Add(patience), time.Now(), time.Now()
	for {
		var err error
		switch {
		case l.exists(ctx, id):
			err = errLeaseTaken
		case yield && time.Since(free) < leaderYield:
		default:
			if err = l.grant(ctx, id); err == nil {
				held, stop := l.hold(ctx, id)
				return &lock{leases: l, id: id, held: held, stop: stop, waited: waited}, nil
			}
		}
		if errors.Is(err, errLeaseTaken) {
			waited, free, answered = true, time.Now(), time.Now()
		}
		// An election explains a few seconds of errors, but no more.
		if err != nil && (time.Now().After(deadline) || !errors.Is(err, errLeaseTaken) && (isFinal(err) || time.Since(answered) > 3*callTimeout)) {
			return nil, err
		}
		time.Sleep(2 * pollEvery)
	}
}

// release never revokes a lease that lapsed, since another member may have it by now.
func (l *lock) release(ctx context.Context) {
	if l.stop() {
		l.revoke(ctx, l.id)
	}
}

// followsFailure reports that this roll has failed on another member. A run that
// found the lock free and every member well is a new roll, and clears the mark.
func (l *lock) followsFailure(ctx context.Context, cluster policy.Membership) bool {
	if !l.exists(ctx, rollFailed) {
		return false
	}
	ailing := func(m policy.Member) bool { return m.ID != cluster.Self && cluster.Ailment(m) != "" }
	if l.waited || slices.ContainsFunc(cluster.Members, ailing) {
		return true
	}
	l.revoke(ctx, rollFailed)
	return false
}

// isHeld asks the cluster, since the last renewal may be seconds old.
func (l *lock) isHeld(ctx context.Context) bool {
	alive, _ := l.renew(ctx, l.id)
	return alive && l.held.Err() == nil
}

// takeTurn returns no lock, and no error, where the caller may go on without one.
func (r Roll) takeTurn(ctx context.Context, a *api, cluster policy.Membership, outcome *Outcome) (*lock, error) {
	service := r.Config.Service
	yield := cluster.Leads() && !r.Serial && len(cluster.Members) > 1
	// Each member's turn may spend the timeout on a snapshot, or on its restart.
	turn, err := a.leases(cluster).acquire(ctx, rollLock, yield, r.Timeout*time.Duration(1+len(cluster.Members)))
	switch {
	case err == nil && turn.followsFailure(ctx, cluster):
		turn.release(ctx)
		return nil, policy.Refuse(policy.RestartFailed, "repair that member, then run again",
			"refusing to restart %s: the restart of another member has just failed", service)
	case err == nil:
		return turn, nil
	case errors.Is(err, errLeaseTaken):
		return nil, policy.Refuse(policy.LockUnavailable, "wait for the other run to end", "refusing to restart %s: %v", service, err)
	case r.Serial || r.AllowOutage:
		outcome.warn("%s is restarted without the lock in etcd, which cannot be had: %v", service, err)
		return nil, nil
	}
	if err := policy.Gate(service, cluster); err != nil {
		return nil, err
	}
	return nil, policy.Refuse(policy.LockUnavailable, "run this task on one member at a time, and set serial=true",
		"refusing to restart %s: the lock in etcd cannot be had: %v", service, err)
}
