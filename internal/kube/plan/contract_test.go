package plan

import (
	"crypto/x509"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/jobtest"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

func TestTheRulesOfAJob(t *testing.T) {
	jobtest.Run(t, func(t *testing.T) jobtest.Cluster {
		w := newWorld(t, 1)
		first := w.nodes[0].Name()
		w.nodes = rules.Filter(w.nodes, func(n Node) bool { return n.Name() == first || !n.isControlPlane() })
		return &contract{world: w}
	})
}

type contract struct {
	*world
	absent []string
	wiped  bool
}

func (c *contract) Run(goal Goal) error {
	goal.Absent, goal.Regardless, c.outage = c.absent, true, true
	if c.wiped {
		cluster := c.survey()
		cluster.First, cluster.Nodes[0].Observed = cluster.Nodes[0].Name(), &Host{Now: c.now}
		_, err := NextFor(cluster, goal)
		return err
	}
	parts := []jobs.Part{""}
	if goal.IsWhole() {
		parts = []jobs.Part{jobs.Look, jobs.Open, jobs.Replace}
	}
	for _, goal.Part = range parts {
		last, _, err := c.run(goal, never)
		if err != nil {
			return err
		}
		if goal.Part == jobs.Look {
			goal.Record = last.Record
		}
	}
	// Pods that have moved let the cross-signed CA go, so that no later case finds that left to do.
	if c.restartPods(); readStanding(c.nodes).record == nil {
		c.mustRun(Goal{Name: "rotate", Until: "finish"})
	}
	return nil
}

func (c *contract) CA() *x509.Certificate { return c.ca()[0] }
func (c *contract) ForbidOutage()         { c.nodes[0].Variables.AllowOutage = false }
func (c *contract) LoseWorker()           { c.absent = []string{"lost"} }
func (c *contract) WipeHolders()          { c.wiped, c.signer.Intermediates = true, true }
func (c *contract) NameCAInUse()          { c.signer.Keyless = map[CA]*x509.Certificate{ClusterCA: c.CA()} }

func (c *contract) Steps() int {
	return len(rules.Filter(c.history, func(line string) bool { return strings.HasPrefix(line, "round ") }))
}

func TestCheckModeCountsWhatARotationDoesAndNoReasonReadsLikeAFault(t *testing.T) {
	w, goal := newWorld(t, 1), Goal{Name: "rotate", Regardless: true}
	w.outage = true
	dry := goal
	dry.DryRun = true
	first, err := NextFor(w.survey(), dry)
	require.NoError(t, err)

	w.mustRun(goal)

	restarts := rules.Filter(first.Later, func(step outcome.Step) bool { return step.Action == outcome.Restarted })
	require.Len(t, restarts, len(rules.Filter(w.history, func(line string) bool { return strings.HasPrefix(line, "restart ") })))
	for _, step := range first.Later {
		require.Contains(t, []finding.Code{finding.Rotated, finding.RotationFiles}, step.Reason.InRotation(), step)
		require.NotEqual(t, outcome.Issued, step.Action, "it replaces one")
	}
}

func TestARenewalOfTheCAsIsNotCalledARotation(t *testing.T) {
	w := newWorld(t, 0)
	for i := range w.nodes {
		w.nodes[i].Variables.Force = true
	}

	first, err := NextFor(w.survey(), renew)

	require.NoError(t, err)
	require.Equal(t, finding.CAOutdated, first.Work["cp1"].Changes[0].Reasons[0].Code)
}

func TestOfTwoRotationsAtOnceTheSecondCannotReplaceTheFirstOnesKey(t *testing.T) {
	w, goal := newWorld(t, 1), Goal{Name: "rotate", Until: "stage"}
	late, err := NextFor(w.survey(), goal)
	require.NoError(t, err)
	host, changes := w.nodes[0].Observed, late.Work[w.nodes[0].Name()].Changes
	key := changes[slices.IndexFunc(changes, func(c Change) bool { return c.Key() == KeyFile(NextOf(ClusterCA)) })]
	require.NoError(t, host.CheckUnchanged(*key.Place, key.Path))

	w.mustRun(goal)

	require.ErrorContains(t, host.CheckUnchanged(*key.Place, key.Path), "no longer what this run saw")
}
