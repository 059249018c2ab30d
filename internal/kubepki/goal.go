package kubepki

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// Goal is what the operator asked for.
type Goal struct {
	// Name is converge, renew, rotate, or seed, which is the part of converge that comes before kubeadm.
	Name string
	// Targets, From, Until and Regardless are kube_certs_rotate and its _from, _until and _now.
	Targets    []string
	From       pki.Thumbprint
	Until      string
	Regardless bool
	// Previous has the Step of each earlier round of this run.
	Previous []string
	// Absent are the cluster's hosts that have failed or are outside the limit.
	Absent []string
	// DryRun is check mode, in which no second round follows.
	DryRun     bool
	rehearsing bool
}

// Progress is where a job of several rounds stands.
type Progress struct {
	// Step is the phase of this round, or what it waits for.
	Step string
	// Again is set when the caller has to survey and ask once more.
	Again bool
	// GoesOn is set in check mode where the rehearsal saw more rounds.
	GoesOn bool
	// Wait is how long to wait before the next survey.
	Wait    time.Duration
	Summary []string
	// Began is when the rotation that is open, or the one that has just ended, began.
	Began time.Time
	// ExternalCA is set by the goal seed when kubeadm will find a CA without its key.
	ExternalCA bool
	// over ends the run at a step that has nothing to do.
	over bool
}

// NextFor decides the next round on the way to the goal.
func NextFor(cluster Cluster, goal Goal) (round Round, err error) {
	switch isJob := goal.Name == "renew" || goal.Name == "rotate"; {
	case isJob:
		round, err = nextRehearsed(cluster, goal)
		round.Again = round.Pending && !goal.DryRun
	case cluster.Signer.Intermediates && cluster.isNew():
		return seed(cluster)
	case goal.Name == "seed":
		return enrol(cluster, goal)
	default:
		round, err = Next(cluster)
	}
	if err != nil || len(cluster.Kubeconfigs) == 0 {
		return round, err
	}
	return round.withKubeconfigs(cluster, goal)
}

// nextRehearsed is a round of a job on the CAs. Before the first, the whole job is rehearsed.
func nextRehearsed(cluster Cluster, goal Goal) (Round, error) {
	const maxRounds = 60
	if len(goal.Previous) >= maxRounds {
		return Round{}, finding.Refuse(finding.NotWorking, "look for something that rewrites the files, or a clock that was set back",
			"the step %q is still not complete after %d rounds", goal.Previous[maxRounds-1], maxRounds)
	}
	round, err := nextOfJob(cluster, goal)
	// The first rehearsal had a stand-in for an intermediate. The real one may have constraints.
	isFirst, hasIntermediate := len(goal.Previous) == 0, cluster.Signer.Intermediates && slices.Equal(goal.Previous, []string{"stage"})
	round.Targets, round.ControlPlanes = cluster.Nodes, plan.Filter(cluster.Nodes, Node.isControlPlane)
	if err != nil || !round.Pending || !isFirst && !hasIntermediate {
		return round, err
	}
	outline, err := rehearseJob(cluster, goal, round)
	if isFirst && err == nil {
		round.Summary = slices.Concat(round.Summary, outline, previewDependents(cluster, goal))
		round.GoesOn = goal.DryRun && len(outline) > 0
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
	j := job{Cluster: cluster, goal: goal, now: cluster.Now(), controlPlanes: plan.Filter(cluster.Nodes, Node.hasControlPlane)}
	absent := slices.Clone(goal.Absent)
	for _, node := range cluster.Nodes {
		if (node.Observed == nil || node.OutsideLimit) && !slices.Contains(absent, node.Name()) {
			absent = append(absent, node.Name())
		}
	}
	if len(absent) > 0 {
		return j, finding.Refuse(finding.HostAbsent, "bring it back or take it out of the cluster and the inventory, and run without --limit",
			"refusing to change a CA: %s failed, did not answer or is outside --limit", finding.Some(absent))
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

func (n Node) path(file string) string { return n.Variables.Paths().CertDir + "/" + file }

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
	return Round{Progress: Progress{over: true, Summary: lines}}, nil
}

// stance is what one round wants of the hosts.
type stance struct {
	phase, does string
	// place gives the materials that a host must hold, and beside its other changes. Either may be nil.
	place  func(Node) []Placement
	beside func(Node) []Change
	// filesOnly leaves the credentials and the processes alone.
	filesOnly bool
	// sparesWorkers leaves the workers to a later round.
	sparesWorkers bool
	// authorities take the place of those that the files show.
	authorities map[CA]Authority
	// loads has the files in the certificate directory that each component must have started after.
	loads map[string][]string
	// outdated gives other reasons to restart a component.
	outdated func(Node) map[string]finding.Finding
	// check, if set, takes the place of CheckHost.
	check func(Wanted, Node, map[CA]Authority) Verdict
	// breaks lets an API server have a certificate that kubeconfigs trust only once this round has changed them.
	breaks bool
}

// round judges each host's credentials against the materials that it is about to get.
func (j job) round(s stance) (Round, error) {
	ahead, placed := j.Cluster, map[string][]Change{}
	ahead.Nodes = slices.Clone(j.Nodes)
	for i, node := range j.Nodes {
		ahead.Nodes[i], placed[node.Name()] = j.placeOn(node, s)
	}
	judged := Plan{Hosts: map[string]Verdict{}}
	if !s.filesOnly {
		judged = judge(ahead.Nodes, j.Signer, j.now, &s)
	}
	for _, node := range j.Nodes {
		verdict := judged.Hosts[node.Name()]
		if s.sparesWorkers && !node.isControlPlane() {
			verdict = Verdict{Logins: verdict.Logins}
		}
		if verdict.Changes = slices.Concat(placed[node.Name()], verdict.Changes); s.beside != nil {
			verdict.Changes = append(verdict.Changes, s.beside(node)...)
		}
		judged.Hosts[node.Name()] = verdict
	}
	round, err := newRound(ahead, judged)
	if err == nil && round.Undone != nil {
		err = finding.Refuse(round.Undone.Code, round.Undone.Hint, "refusing the phase %s, because %s", s.phase, round.Undone.Message)
	}
	// A component that is only to be looked at again is no work of its own.
	round.Pending = len(round.Work) > 0 || slices.ContainsFunc(round.Turns, round.isNeeded) || round.WaveCount > 0
	round.Step, round.Summary = s.phase, []string{round.line(s.phase, s.does)}
	return round, err
}

func (j job) placeOn(node Node, s stance) (Node, []Change) {
	host := *node.Observed
	var placements []Placement
	if s.place != nil {
		placements = s.place(node)
	}
	var changes []Change
	for _, p := range placements {
		old, exists := host.Material(p.File)
		if p.Remove && !exists || !p.Remove && p.Make == nil && old.Has(p.Want) {
			continue
		}
		if p.Want.Key != "" && host.keyFile(p.Want.Key) == "" {
			p.From = j.holderOf(p.Want.Key).Name()
		}
		changes = append(changes, p.change(node.path(p.File), old, s.phase))
		if !s.filesOnly {
			host = host.with(p, node.path(p.File), j.now)
		}
	}
	node.Observed = &host
	return node, changes
}

// holderOf is a control plane with the key. Its name is "" if there is none.
func (j job) holderOf(key pki.KeyID) Node { return holderOf(j.controlPlanes, key) }

func holderOf(controlPlanes []Node, key pki.KeyID) Node {
	for _, node := range controlPlanes {
		if node.Observed.keyFile(key) != "" {
			return node
		}
	}
	return Node{}
}

func (s *stance) adjust(want *Wanted, node Node) {
	want.Force, want.loads = false, map[string][]state.File{}
	for component, files := range s.loads {
		for _, file := range files {
			modified := node.Observed.material(file).Modified
			if credential, exists := node.Observed.Credentials[strings.TrimSuffix(file, ".crt")]; exists {
				modified = credential.Cert.Modified
			}
			if !modified.IsZero() {
				want.loads[component] = append(want.loads[component], state.File{Path: node.path(file), Modified: modified})
			}
		}
	}
	if s.outdated != nil {
		want.outdated = s.outdated(node)
	}
	if s.breaks {
		want.rehearsal = nil
	}
}

func (r Round) isNeeded(turn Turn) bool {
	return slices.ContainsFunc(r.Hosts[turn.Host].Restarts, func(restart Restart) bool {
		return restart.Component == turn.Component && (len(restart.Reasons) > 0 || restart.Recover)
	})
}

// line is the round in one sentence.
func (r Round) line(phase, does string) string {
	changes, restarts := 0, map[string]int{Kubelet: len(r.Waves)}
	for _, work := range r.Work {
		changes += len(work.Changes)
	}
	for _, turn := range plan.Filter(r.Turns, r.isNeeded) {
		restarts[turn.Component]++
	}
	line := fmt.Sprintf("%s: %s. Changes: %d. Hosts: %d", phase, does, changes, len(r.Work))
	separator := ". Restarts: "
	for _, component := range plan.Filter(Components, func(name string) bool { return restarts[name] > 0 }) {
		line, separator = fmt.Sprintf("%s%s%s on %d", line, separator, component, restarts[component]), ", "
	}
	return line
}

// await gives the cluster five minutes, in growing pauses, to show what it does by itself. After that it returns giveUp.
func (j job) await(what string, giveUp error) (Round, error) {
	const firstPause, pauses = 5 * time.Second, 6
	name := "wait for " + what
	done := len(plan.Filter(j.goal.Previous, func(step string) bool { return step == name }))
	if done >= pauses {
		return Round{}, giveUp
	}
	return pause(name, firstPause<<done), nil
}

func pause(name string, wait time.Duration) Round {
	return Round{Pending: true, Progress: Progress{Step: name, Wait: wait, Summary: []string{fmt.Sprintf("%s: %s", name, wait)}}}
}
