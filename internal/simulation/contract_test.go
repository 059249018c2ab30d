package simulation

import (
	"crypto/x509"
	"testing"

	"github.com/stretchr/testify/require"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/job"
	"clustercerts/internal/jobtest"
)

func TestTheRulesOfAJob(t *testing.T) {
	jobtest.Run(t, func(t *testing.T) jobtest.Cluster {
		c := &contract{fleet: newFleet(3)}
		require.NoError(t, c.Run(job.Goal{Name: "converge"}))
		for _, host := range c.hosts[:len(c.hosts)-1] {
			c.start(host)
		}
		return c
	})
}

type contract struct {
	*fleet
	keepsAPI bool
	own      *x509.Certificate
	steps    int
	// record stands for the one on the control planes.
	record *job.Record
}

func (c *contract) Run(goal job.Goal) error {
	r := &run{fleet: c.fleet, command: command{keepsAPI: c.keepsAPI}, afterStep: func(string) { c.steps++ }}
	if !goal.IsWhole() {
		return r.playFor(etcdplan.Goal{Goal: goal, Own: c.own})
	}
	switch goal.Part = job.Look; {
	case goal.Until == "finish":
	case c.record != nil && goal.From != "":
		goal.Record = c.record
	default:
		goal.Record = &job.Record{By: job.Whole}
	}
	if err := r.playFor(etcdplan.Goal{Goal: goal, Own: c.own}); err != nil {
		return err
	}
	goal.Part, goal.Record, c.record = job.Replace, r.record, r.record
	return r.playFor(etcdplan.Goal{Goal: goal, Own: c.own})
}

func (c *contract) CA() *x509.Certificate { return c.hosts[0].disk.certs[etcdplan.CAFile][0] }
func (c *contract) Steps() int            { return c.steps }
func (c *contract) ForbidOutage()         { c.keepsAPI = true }
func (c *contract) LoseWorker()           { c.hosts[len(c.hosts)-1].away = true }
func (c *contract) NameCAInUse()          { c.own = c.CA() }

func (c *contract) WipeHolders() {
	for _, member := range c.members() {
		member.disk, member.process = newDisk(), process{}
	}
	// Without its pair, a client cannot be told to be another cluster's.
	for _, client := range c.hosts[len(c.members()):] {
		clear(client.disk.keys)
	}
}
