// Package jobtest holds the cases of when a job begins, resumes, is done or is refused. Each planner's tests run them all.
package jobtest

import (
	"crypto/x509"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
)

// Cluster is a healthy, imagined cluster with one API server, whose operator allows an outage.
type Cluster interface {
	// Run plays the goal to its end. With a Part, it plays each part that this half has in rotate_all.yml.
	Run(goal job.Goal) error
	// CA is the one in use, and Steps counts every write and restart so far.
	CA() *x509.Certificate
	Steps() int

	ForbidOutage()
	LoseWorker()
	// WipeHolders empties every host that has the CA's key.
	WipeHolders()
	// NameCAInUse has the inventory name it as the operator's own.
	NameCAInUse()
}

// first stands for the fingerprint of the cluster's first CA, and mistyped for that with one digit wrong.
const first, mistyped pki.Thumbprint = "first", "mistyped"

func rotate(from pki.Thumbprint, until string) job.Goal {
	return job.Goal{Name: "rotate", From: from, Until: until}
}

func whole(from pki.Thumbprint, until string) job.Goal {
	return job.Goal{Name: "rotate", From: from, Until: until, Part: job.Replace}
}

type goals = []job.Goal

// In a case with no refusal, the last goal has either replaced the CA that was in use before it, or done nothing.
var cases = []struct {
	name     string
	earlier  goals
	then     func(Cluster)
	goal     job.Goal
	replaces bool
	refusal  finding.Code
}{
	{name: "a rotation begins", goal: rotate("", ""), replaces: true},
	{name: "it begins from the CA in use", goal: rotate(first, ""), replaces: true},
	{name: "a mistyped fingerprint", goal: rotate(mistyped, ""), refusal: finding.CADiffers},
	{name: "mistyped after a rotation", earlier: goals{rotate("", "")}, goal: rotate(mistyped, ""), refusal: finding.CADiffers},
	{name: "mistyped during one", earlier: goals{rotate("", "trust")}, goal: rotate(mistyped, ""), refusal: finding.CADiffers},
	{name: "it resumes", earlier: goals{rotate(first, "trust")}, goal: rotate(first, ""), replaces: true},
	{name: "the same command again", earlier: goals{rotate(first, "")}, goal: rotate(first, "")},
	{name: "the same after a later one", earlier: goals{rotate(first, ""), rotate("", "")}, goal: rotate(first, "")},
	{name: "with no fingerprint another begins", earlier: goals{rotate("", "")}, goal: rotate("", ""), replaces: true},
	{name: "nothing to roll back", goal: rotate("", "rollback")},
	{name: "it begins after a rollback", earlier: goals{rotate("", "trust"), rotate("", "rollback")}, goal: rotate(first, ""), replaces: true},
	{name: "a host is lost", then: Cluster.LoseWorker, goal: rotate("", ""), refusal: finding.HostAbsent},
	{name: "the only API server", then: Cluster.ForbidOutage, goal: rotate("", ""), refusal: finding.OutageNeeded},
	{name: "the CA to leave is the one to move to", then: Cluster.NameCAInUse, goal: rotate(first, ""), refusal: finding.BadInventory},
	{name: "no new CA beside a host with the old", then: Cluster.WipeHolders, goal: job.Goal{Name: "converge"}, refusal: finding.CANotFound},

	{name: "the whole job", goal: whole(first, ""), replaces: true},
	{name: "the whole job again", earlier: goals{whole(first, "")}, goal: whole(first, "")},
	{name: "the whole job only repairs", earlier: goals{whole(first, "")}, goal: whole("", "finish")},
	{name: "the whole job does no part", goal: whole("", "trust"), refusal: finding.BadInventory},
	{name: "the whole job adopts no rotation", earlier: goals{rotate("", "reissue")}, goal: whole("", ""), refusal: finding.RotationOpen},
	{name: "nor takes a finished one for its own", earlier: goals{rotate("", "")}, goal: whole(first, ""), refusal: finding.CADiffers},
	{name: "the whole job follows a finished one", earlier: goals{rotate("", "")}, goal: whole("", ""), replaces: true},
	{name: "the whole job needs a new CA", then: Cluster.NameCAInUse, goal: whole("", ""), refusal: finding.BadInventory},
	{name: "the whole job asks first", then: Cluster.ForbidOutage, goal: whole("", ""), refusal: finding.OutageNeeded},
}

// Run gives each case a new cluster.
func Run(t *testing.T, newCluster func(*testing.T) Cluster) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			cluster := newCluster(t)
			right := pki.Thumbprints(cluster.CA())[0]
			wrong := right[:63] + map[bool]string{true: "1", false: "0"}[strings.HasSuffix(right, "0")]
			run := func(goal job.Goal) error {
				goal.From = map[pki.Thumbprint]pki.Thumbprint{first: pki.Thumbprint(right), mistyped: pki.Thumbprint(wrong)}[goal.From]
				return cluster.Run(goal)
			}
			for _, goal := range c.earlier {
				require.NoError(t, run(goal))
			}
			ca, steps := cluster.CA(), cluster.Steps()
			if c.then != nil {
				c.then(cluster)
			}

			err := run(c.goal)

			if refusal, refused := errors.AsType[*finding.Refusal](err); refused {
				require.Equal(t, c.refusal, refusal.Code, refusal)
			} else {
				require.NoError(t, err)
				require.Empty(t, c.refusal, "it was not refused")
			}
			if c.replaces {
				require.False(t, pki.SameCA(ca, cluster.CA()), "the CA has stayed")
			} else {
				require.Equal(t, steps, cluster.Steps(), "something was written or restarted")
			}
		})
	}
}
