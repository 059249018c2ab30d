package etcdtest_test

import (
	"os/exec"
	"slices"
	"testing"
	"time"

	"clustercerts/internal/etcdtest"
)

// Other tests trust the write checker, so it must tell a safe roll from an unsafe one.
func TestWriteChecker(t *testing.T) {
	c := etcdtest.Start(t, etcdtest.Options{})

	t.Run("passes a roll of one member at a time", func(t *testing.T) {
		before := c.PIDs()
		writes := c.UnderWrites(func() {
			for _, m := range c.Members {
				if out, err := exec.Command("sh", "-c", m.RestartCommand).CombinedOutput(); err != nil {
					t.Fatalf("%v: %s", err, out)
				}
				m.WaitHealthy()
				// The checker counts a member as down until it has connected again, which under load can be later.
				time.Sleep(time.Second)
			}
		})
		if writes.Acknowledged == 0 || writes.Lost != 0 || writes.QuorumLost {
			t.Errorf("got %+v", writes)
		}
		if after := c.PIDs(); slices.ContainsFunc(after, func(pid int) bool { return slices.Contains(before, pid) }) {
			t.Errorf("PIDs went from %v to %v", before, after)
		}
	})

	t.Run("sees members restart together", func(t *testing.T) {
		writes := c.UnderWrites(func() {
			c.Members[0].Stop()
			c.Members[1].Stop()
			c.Start()
		})
		if !writes.QuorumLost {
			t.Errorf("got %+v", writes)
		}
	})

	t.Run("sees a write disappear", func(t *testing.T) {
		writes := c.UnderWrites(func() {
			if _, err := c.Leader().Etcdctl("del", "--prefix", "/writer/"); err != nil {
				t.Fatal(err)
			}
		})
		if writes.Lost == 0 {
			t.Errorf("got %+v", writes)
		}
	})

	t.Run("does not count a learner as a voter", func(t *testing.T) {
		learner := c.AddLearner()
		writes := c.UnderWrites(func() {
			learner.Stop()
			c.Members[0].Stop()
		})
		if writes.Lost != 0 || writes.QuorumLost {
			t.Errorf("got %+v", writes)
		}
	})
}
