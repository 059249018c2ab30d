package plan

import (
	"cmp"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/rules"
)

// Goal is what the operator asked for.
type Goal = jobs.Goal

// NextFor decides the next round on the way to the goal.
func NextFor(cluster Cluster, goal Goal) (round Round, err error) {
	switch {
	case goal.Name == jobs.Encrypt:
		return nextRekey(cluster, goal)
	case goal.OnlyLooks():
		return look(cluster, goal)
	case goal.Name == "restart":
		return askedRestarts(cluster), nil
	case goal.ChangesCA():
		round, err = nextRehearsed(cluster, goal)
		round.Again = round.Pending && !goal.DryRun
	case cluster.Signer.Intermediates && cluster.isNew():
		return seed(cluster, goal)
	case goal.Name == "seed":
		if round, err = enrol(cluster, goal); err != nil {
			return round, err
		}
		return withEncryption(round, cluster)
	default:
		if round, err = Next(cluster); goal.DryRun && !round.recovers() {
			round.Undone = cmp.Or(round.Undone, round.outOfService(round.Targets))
		}
	}
	if err != nil || len(cluster.Kubeconfigs) == 0 {
		return round, err
	}
	return round.withKubeconfigs(cluster, goal)
}

// nextRehearsed is a round of a job on the CAs. Before the first, the whole job is rehearsed.
func nextRehearsed(cluster Cluster, goal Goal) (Round, error) {
	round, err := nextOfJob(cluster, goal)
	if err == nil && !round.Pending && goal.Part != jobs.Open {
		round, err = endWorking(cluster, goal, round)
	}
	// The first rehearsal had a stand-in for an intermediate. The real one may have constraints.
	isFirst, hasIntermediate := len(goal.Previous) == 0, cluster.Signer.Intermediates && slices.Equal(goal.Previous, []string{"stage"})
	round.Targets, round.ControlPlanes = cluster.Nodes, rules.Filter(cluster.Nodes, Node.isControlPlane)
	if err != nil || !round.Pending || !isFirst && !hasIntermediate {
		return round, err
	}
	outline, later, err := rehearseJob(cluster, goal, round)
	if isFirst && err == nil {
		preview := previewDependents(cluster, goal, &round)
		round.Summary, round.Later = slices.Concat(round.Summary, outline, preview), later
	}
	return round, err
}

func nextOfJob(cluster Cluster, goal Goal) (Round, error) {
	j, err := newJob(cluster, goal)
	switch {
	case err != nil:
		return Round{}, err
	case goal.Name == "renew":
		return j.renewCAs()
	default:
		return j.rotate()
	}
}

// job is what rotation and renewal share. Every host has answered.
type job struct {
	Cluster
	goal          Goal
	now           time.Time
	controlPlanes []Node
}

func newJob(cluster Cluster, goal Goal) (job, error) {
	j := job{Cluster: cluster, goal: goal, now: cluster.Now(), controlPlanes: rules.Filter(cluster.Nodes, Node.hasControlPlane)}
	absent := slices.Clone(goal.Absent)
	for _, node := range cluster.Nodes {
		if (node.Observed == nil || node.OutsideLimit) && !slices.Contains(absent, node.Name()) {
			absent = append(absent, node.Name())
		}
	}
	if err := cmp.Or(goal.CheckEnds(), jobs.CheckAllAnswer(absent)); err != nil {
		return j, err
	}
	if len(j.controlPlanes) == 0 {
		return j, finding.Refuse(finding.NoControlPlane, "run cluster.yml first, and check kube_cert_dir", "no control plane has a ca.crt")
	}
	return j, nil
}

// hasControlPlane is false for one that has yet to join.
func (n Node) hasControlPlane() bool {
	return n.isControlPlane() && n.Observed != nil && n.Observed.Authorities[ClusterCA].Cert.Exists
}

// path is that of a material.
func (n Node) path(file string) string {
	if path.IsAbs(file) {
		return file
	}
	return n.Variables.Paths().CertDir + "/" + file
}

// step is one line of a runbook. It returns a round that is not Pending when it has nothing to do.
type step func() (Round, error)

// firstPending runs no step while an earlier one has work.
func firstPending(steps ...step) (Round, error) {
	for _, next := range steps {
		if round, err := next(); err != nil || round.Pending || round.over {
			return round, err
		}
	}
	return Round{}, nil
}

func conclude(lines ...string) (Round, error) {
	return Round{Progress: jobs.Progress{Summary: lines}, over: true}, nil
}
