package plan

import (
	"fmt"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// extent is how much of the cluster a round judges.
type extent int

const (
	everyHost extent = iota
	// controlPlanesAlone leaves the workers to a later round.
	controlPlanesAlone
	// filesAlone leaves the credentials and the processes as they are.
	filesAlone
	// allAtOnce is an outage: nobody accepts anybody's new certificate until the round is over.
	allAtOnce
)

// stance is what one round wants of the hosts.
type stance struct {
	phase, does string
	extent      extent
	// place gives the materials that a host must hold, and beside its other changes. Either may be nil.
	place  func(Node) []Placement
	beside func(Node) []Change
	// authorities take the place of those that the files show.
	authorities map[CA]Authority
	// judge, if set, takes the place of CheckHost.
	judge hostJudge
}

type hostJudge func(want Wanted, node Node, authorities map[CA]Authority, now time.Time) Verdict

// loading also restarts the programs that are older than the files that it picks, and those that outdated gives a reason for.
func loading(files func(Named) bool, outdated func(Node) map[string]finding.Finding) hostJudge {
	return func(want Wanted, node Node, authorities map[CA]Authority, now time.Time) Verdict {
		if want.loads = files; outdated != nil {
			want.outdated = outdated(node)
		}
		return CheckHost(want, *node.Observed, authorities, now)
	}
}

// round judges each host's credentials against the materials that it is about to get.
func (j job) round(s stance) (Round, error) {
	ahead, placed, standing := j.Cluster, map[string][]Change{}, readStanding(j.Nodes)
	ahead.Nodes = slices.Clone(j.Nodes)
	for i, node := range j.Nodes {
		ahead.Nodes[i], placed[node.Name()] = j.placeOn(node, s, standing)
	}
	judged := Plan{Hosts: map[string]Verdict{}}
	if s.extent != filesAlone {
		judged = judge(ahead.Nodes, j.Signer, j.now, &s)
	}
	for _, node := range j.Nodes {
		verdict := judged.Hosts[node.Name()]
		if s.extent == controlPlanesAlone && !node.isControlPlane() {
			verdict = Verdict{Logins: verdict.Logins}
		}
		if verdict.Changes = slices.Concat(placed[node.Name()], verdict.Changes); s.beside != nil {
			verdict.Changes = append(verdict.Changes, s.beside(node)...)
		}
		for i := 0; standing.record != nil && i < len(verdict.Changes); i++ {
			verdict.Changes[i].Reasons = finding.InRotation(verdict.Changes[i].Reasons)
		}
		judged.Hosts[node.Name()] = verdict
	}
	round, err := newRound(ahead, judged)
	if err == nil && round.Undone != nil {
		err = finding.Refuse(round.Undone.Code, round.Undone.Hint, "refusing the phase %s, because %s", s.phase, round.Undone.Message)
	}
	// A component that is only to be looked at again is no work of its own.
	round.Pending = len(round.Work) > 0 || slices.ContainsFunc(round.Turns, round.isNeeded) || round.WaveCount > 0
	round.Phase, round.Summary = s.phase, []string{round.line(s.phase, s.does)}
	return round, err
}

func (j job) placeOn(node Node, s stance, standing standing) (Node, []Change) {
	host := *node.Observed
	var changes []Change
	place := func(placements []Placement) {
		for _, p := range placements {
			if host.needsNo(p) {
				continue
			}
			// The ledger is merged on its host. A file's second change follows from its first.
			if p.File != LedgerFile && !path.IsAbs(p.File) && !slices.ContainsFunc(changes, func(c Change) bool { return c.Place.File == p.File }) {
				p.Expects = node.Observed.holding(p.File)
			}
			if p.Want.Key != "" && host.keyFile(p.Want.Key) == "" && !path.IsAbs(p.File) {
				p.From = j.holderOf(p.Want.Key).Name()
			}
			changes = append(changes, p.change(node.path(p.File), host.material(p.File), s.phase))
			if s.extent != filesAlone {
				host = host.with(p, node.path(p.File), j.now)
			}
		}
	}
	if s.place != nil {
		place(s.place(node))
	}
	if s.extent != filesAlone && s.phase != seedPhase {
		place(standing.followers(host))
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
	for _, turn := range rules.Filter(r.Turns, r.isNeeded) {
		restarts[turn.Component]++
	}
	line := fmt.Sprintf("%s: %s. Changes: %d. Hosts: %d", phase, does, changes, len(r.Work))
	separator := ". Restarts: "
	for _, component := range rules.Filter(Components, func(name string) bool { return restarts[name] > 0 }) {
		line, separator = fmt.Sprintf("%s%s%s on %d", line, separator, component, restarts[component]), ", "
	}
	return line
}
