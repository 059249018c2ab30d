package plan

import (
	"cmp"
	"slices"
	"time"

	"clustercerts/internal/encryption"
	"clustercerts/internal/inventory"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

// Cluster is everything that a round rests on.
type Cluster struct {
	// Nodes has the hosts of the play, and the control planes outside it.
	Nodes []Node
	// Controller is the controller's clock.
	Controller time.Time
	// First is the control plane on which Kubespray sets a new cluster up.
	First  string
	Signer Signer
	// Kubeconfigs are those on the controller.
	Kubeconfigs []ControllerFile
}

// Now is the cluster's time.
func (c Cluster) Now() time.Time { return c.Controller.Add(Skew(c.Nodes)) }

// Round is the work of one run, in the order request, sign, install, restart, check.
type Round struct {
	Plan
	jobs.Progress
	// Targets are the hosts that answered and may be changed.
	Targets, ControlPlanes []Node
	Work                   map[string]Work
	Turns                  []Turn
	Waves                  map[string]int
	WaveCount              int
	Checks                 map[string]Check
	// Pending is set when there is anything to change or to restart.
	Pending bool
	// ExternalCA is set by the goal seed when kubeadm is to pass no key on. InRotation is set when it is to make no certificate.
	ExternalCA, InRotation bool
	// NewPods has the Turns replace their pods, and not only the processes.
	NewPods bool
	// Kept is for the goal seed too.
	Kept KeptFile
	// Rekeyed is when a rotation of the encryption key ended, in the round that reports it.
	Rekeyed time.Time
	// Warnings and Remarks say each sentence once, with the hosts that it applies to. Remarks are no faults.
	Warnings, Remarks []string
	// Dependents are all that the operator is told to move.
	Dependents []outcome.Dependent

	kubeconfigs []ControllerFile
	stored      []encryption.Holding
	now         time.Time
	// over ends the run at a step that has nothing to do.
	over bool
}

// Work is one host's changes. A credential comes before its copies, and they must be made in that order.
type Work struct {
	Paths   inventory.KubePaths
	Changes []Change
	// Now is the cluster's time, by which a new certificate is judged.
	Now time.Time
	// Running is set when an API server runs somewhere, so that a new login can be tried before it is installed.
	Running bool `json:",omitempty"`
	// OnController is set for the work of ControllerName, which has no Paths.
	OnController bool `json:",omitempty"`
	// Evict comes in place of Changes. Each has only the pods that are to go.
	Evict []Workload `json:",omitempty"`
}

// Check has a host connect with its own logins, once the round is over.
type Check struct {
	Paths  inventory.KubePaths
	Logins []string
	// Programs has it see that each of those works. Signers are those of the certificates API to get a login from.
	Programs bool     `json:",omitempty"`
	Signers  []string `json:",omitempty"`
}

// Next decides the round. With an error nothing may be done, but Warnings and Remarks still hold.
func Next(cluster Cluster) (Round, error) {
	round, err := newRound(cluster, judge(cluster.Nodes, cluster.Signer, cluster.Now(), nil))
	if err != nil {
		return round, err
	}
	// A program may be between two starts, so its host is asked again at the end.
	for _, node := range round.Targets {
		if check, has := round.Checks[node.Name()]; has || len(round.Hosts[node.Name()].Down) > 0 {
			check.Paths, check.Programs = node.Variables.Paths(), true
			round.Checks[node.Name()], round.Pending = check, true
		}
	}
	if !slices.ContainsFunc(round.ControlPlanes, Node.mayServe) {
		round.Undone = cmp.Or(round.Undone, round.outOfService(round.ControlPlanes))
	}
	return round, nil
}

// mayServe is false for a control plane whose API server is down, and which this run may not touch.
func (n Node) mayServe() bool {
	return !n.OutsideLimit || n.Observed == nil || n.Observed.Components[APIServer].Fault == ""
}

// recovers reports that the round repairs a credential which may have stopped a program.
func (r Round) recovers() bool {
	return slices.ContainsFunc(r.Targets, func(node Node) bool {
		return slices.ContainsFunc(r.Hosts[node.Name()].Restarts, func(restart Restart) bool { return restart.Recover })
	})
}

func newRound(cluster Cluster, judged Plan) (Round, error) {
	now := cluster.Now()
	round := Round{
		Plan: judged, now: now, Work: map[string]Work{}, Checks: map[string]Check{},
		ControlPlanes: rules.Filter(cluster.Nodes, Node.isControlPlane),
		Targets:       rules.Filter(cluster.Nodes, func(n Node) bool { return n.Observed != nil && !n.OutsideLimit }),
	}
	round.report(cluster)
	if err := round.Refusal(round.ControlPlanes); err != nil {
		return round, err
	}
	running := slices.ContainsFunc(round.ControlPlanes, Node.runsAPIServer)
	for _, node := range round.Targets {
		verdict := round.Hosts[node.Name()]
		if len(verdict.Changes) > 0 {
			round.Work[node.Name()] = Work{Paths: node.Variables.Paths(), Changes: verdict.Changes, Now: now, Running: running}
		}
		round.Pending = round.Pending || len(verdict.Changes)+len(verdict.Restarts) > 0
	}
	round.Turns, round.Undone = round.Plan.Turns(round.Targets), round.Unrepaired(round.Targets)
	round.Waves, round.WaveCount = round.KubeletWaves(round.Targets, nil)
	if running || slices.ContainsFunc(round.ControlPlanes, Node.runsKubelet) {
		round.Checks = round.checks()
	}
	return round, nil
}

// Peers are the API servers that must stand in while this control plane's restarts.
func (r Round) Peers(node Node) []string {
	peers := []string{}
	for _, other := range r.ControlPlanes {
		if node.isControlPlane() && other.Name() != node.Name() {
			peers = append(peers, other.APIServer())
		}
	}
	return peers
}

// checks covers each host that changes or restarts, and every host when an API server gets a new certificate.
// A login that is left as it was found, with a warning or a failure of its own, is not tried.
func (r Round) checks() map[string]Check {
	everyone := slices.ContainsFunc(r.ControlPlanes, func(n Node) bool {
		return n.Observed != nil && r.Hosts[n.Name()].issues(*n.Observed, APIServerCert)
	})
	checks := map[string]Check{}
	for _, node := range r.Targets {
		verdict := r.Hosts[node.Name()]
		if len(verdict.Logins) > 0 && (everyone || len(verdict.Changes)+len(verdict.Restarts) > 0) {
			checks[node.Name()] = Check{Paths: node.Variables.Paths(), Logins: verdict.Logins}
		}
	}
	return checks
}
