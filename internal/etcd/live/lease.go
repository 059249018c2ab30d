package live

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/state"
)

// A lease with a fixed ID is a lock: only one grant of it can succeed. Unlike a
// key it needs no permission under RBAC, and it writes nothing among the data.
const (
	rollLock     = 0x636c7573_63657201
	rollFailed   = 0x636c7573_63657202
	snapshotMark = 0x636c7573_00000000

	leaseSeconds = 30
)

var (
	errLeaseTaken = errors.New("another restart holds the lock")
	errNoMember   = errors.New("no member is known")
)

// leases reaches the cluster through any voting member, its own last since that is the one to restart.
type leases struct {
	api       *api
	endpoints []string
}

func (a *api) leases(cluster state.Membership) leases {
	var healthy, others []string
	for _, member := range cluster.Members {
		switch endpoint := a.endpoint(cluster, member); {
		case member.IsLearner || endpoint == "":
		case member.ID != cluster.Self && member.Problem == "":
			healthy = append(healthy, endpoint)
		default:
			others = append(others, endpoint)
		}
	}
	return leases{api: a, endpoints: append(healthy, others...)}
}

func (l leases) call(ctx context.Context, method string, numbers ...uint64) (message, error) {
	return l.send(ctx, "Lease/"+method, encodeNumbers(numbers...))
}

func (l leases) send(ctx context.Context, method string, payload []byte) (reply message, err error) {
	err = errNoMember
	for _, endpoint := range l.endpoints {
		if reply, err = l.api.call(ctx, endpoint, method, payload); err == nil || isFinal(err) {
			break
		}
	}
	return reply, err
}

// isFinal tells the cluster's answer from one member's trouble.
func isFinal(err error) bool {
	const notFound, denied, exhausted, precondition, unauthenticated = "5", "7", "8", "9", "16"
	status, ok := errors.AsType[*statusError](err)
	return ok && slices.Contains([]string{notFound, denied, exhausted, precondition, unauthenticated}, status.code)
}

func (l leases) grant(ctx context.Context, id uint64) error {
	_, err := l.call(ctx, "LeaseGrant", leaseSeconds, id)
	if err != nil && strings.Contains(err.Error(), "lease already exists") {
		return errLeaseTaken
	}
	return err
}

// alive sends a call whose reply has the lease's remaining time, which is not positive once it is gone.
func (l leases) alive(ctx context.Context, method string, id uint64) (bool, error) {
	const remaining = 3
	reply, err := l.call(ctx, method, id)
	return err == nil && int64(reply.numbers[remaining]) > 0, err //nolint:gosec // An int64 on the wire.
}

func (l leases) exists(ctx context.Context, id uint64) bool {
	alive, _ := l.alive(ctx, "LeaseTimeToLive", id)
	return alive
}

func (l leases) renew(ctx context.Context, id uint64) (bool, error) {
	return l.alive(ctx, "LeaseKeepAlive", id)
}

// revoke is never sent twice: a call that timed out may have worked, and the ID may have a new holder by then.
func (l leases) revoke(ctx context.Context, id uint64) {
	for _, endpoint := range l.endpoints {
		if _, err := l.api.call(ctx, endpoint, "Lease/LeaseRevoke", encodeNumbers(id)); !neverConnected(err) {
			return
		}
	}
}

func (l leases) hold(ctx context.Context, id uint64) (held context.Context, stop func() bool) {
	return keepAlive(ctx, func(ctx context.Context) (bool, error) { return l.renew(ctx, id) })
}

// keepAlive renews a lease or a claim. The context it returns ends if that may have
// lapsed; stop reports whether it was held throughout.
func keepAlive(ctx context.Context, renew func(context.Context) (bool, error)) (held context.Context, stop func() bool) {
	held, lose := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for renewed := time.Now(); time.Since(renewed) < leaseSeconds*time.Second*5/6; {
			select {
			case <-held.Done():
				return
			case <-time.After(2 * time.Second):
			}
			asked := time.Now()
			if alive, err := renew(held); alive {
				renewed = asked
			} else if err == nil {
				break
			}
		}
		lose()
	}()
	return held, func() bool {
		kept := held.Err() == nil
		lose()
		<-done
		return kept
	}
}
