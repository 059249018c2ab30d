package live

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"strings"
	"time"
)

// A full database grants no lease, and raising its quota takes a restart. It does still accept a role, so an
// empty role stands in for the lock: a run adds one of its own, and has the lock if it then sees no other.
// A role never lapses, so its holder keeps renaming it, and one that keeps its name for a lease's life is a dead run's.
const claimPrefix = "clustercerts-restart-"

// claim is one run's use of those roles.
type claim struct {
	leases
	prefix string
	beats  int
	// seen is when each of the others' roles was first listed.
	seen map[string]time.Time
}

func (l leases) newClaim() *claim {
	return &claim{leases: l, prefix: claimPrefix + rand.Text()[:8] + "-", seen: map[string]time.Time{}}
}

// list goes through raft, so it shows every role that was added before.
func (c *claim) list(ctx context.Context) (own, others []string, err error) {
	const roles = 2
	reply, err := c.send(ctx, "Auth/RoleList", nil)
	for _, role := range reply.bytes[roles] {
		if name := string(role); strings.HasPrefix(name, c.prefix) {
			own = append(own, name)
		} else if strings.HasPrefix(name, claimPrefix) {
			others = append(others, name)
		}
	}
	return own, others, err
}

func (c *claim) add(ctx context.Context) error {
	c.beats++
	_, err := c.send(ctx, "Auth/RoleAdd", encodeText(fmt.Sprint(c.prefix, c.beats)))
	return err
}

func (c *claim) remove(ctx context.Context, names ...string) {
	for _, name := range names {
		_, _ = c.send(ctx, "Auth/RoleDelete", encodeText(name))
	}
}

// contested returns errLeaseTaken while another run has a role, and removes those of dead runs.
func (c *claim) contested(ctx context.Context) error {
	_, others, err := c.list(ctx)
	for _, name := range others {
		if first, known := c.seen[name]; !known {
			c.seen[name] = time.Now()
		} else if time.Since(first) > leaseSeconds*time.Second {
			c.remove(ctx, name)
		}
	}
	if len(others) > 0 {
		return errLeaseTaken
	}
	return err
}

// try shows its role before it looks, so of two runs at least one sees the other.
func (c *claim) try(ctx context.Context) error {
	if err := c.contested(ctx); err != nil {
		return err
	}
	err := c.add(ctx)
	if err == nil {
		err = c.contested(ctx)
	}
	// The alarm may have been disarmed, or raised, between two runs.
	if err == nil && c.exists(ctx, rollLock) {
		err = errLeaseTaken
	}
	if err != nil {
		c.withdraw(ctx)
		time.Sleep(mathrand.N(time.Second)) //nolint:gosec // Only so that two runs do not collide again.
	}
	return err
}

func (c *claim) beat(ctx context.Context) (alive bool, err error) {
	own, _, err := c.list(ctx)
	if len(own) == 0 {
		return false, err
	}
	if err := c.add(ctx); err != nil {
		return false, err
	}
	c.remove(ctx, own...)
	return true, nil
}

func (c *claim) stands(ctx context.Context) bool {
	own, _, _ := c.list(ctx)
	return len(own) > 0
}

func (c *claim) withdraw(ctx context.Context) {
	own, _, _ := c.list(ctx)
	c.remove(ctx, own...)
}
