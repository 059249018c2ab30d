package plan

import (
	"crypto/x509"
	"errors"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func (r *rehearsal) playRestarts(round Plan) error {
	for _, revival := range round.Revivals {
		if err := r.checkStart(revival.Host, *revival.Host.process(revival.Service)); err != nil {
			return r.refuse(finding.WouldNotRejoin, err)
		}
		r.restart(revival.Host, revival.Service)
	}
	for _, restart := range round.Restarts {
		process := *restart.Host.process(restart.Service)
		drift, unknown := Drift(process, restart.Policy == "change", restart.Host.Report.Clock)
		if len(drift)+len(unknown) == 0 {
			continue
		}
		if err := r.checkStart(restart.Host, process); err != nil {
			return r.refuse(finding.WouldNotRejoin, err)
		}
		err := r.checkRestart(restart.Host, process, drift, unknown)
		// Drift that this run does not cause must not hold back the repair of other files. The real gate speaks for it.
		if err != nil && r.goal.Name == "converge" && !restart.AfterChanges && !restart.Host.Vars.AllowOutage && !round.changesTrust() {
			return nil //nolint:nilerr // See above.
		}
		if err != nil {
			return err
		}
		r.restart(restart.Host, restart.Service)
		r.steps = append(r.steps, outcome.NewStep(restart.Host.Name, outcome.Restarted, restart.Service, drift))
	}
	return nil
}

// changesTrust reports a round that leaves a member with a ca.pem that it must yet load.
func (p Plan) changesTrust() bool {
	return p.Again || slices.ContainsFunc(p.Restarts, func(r Restart) bool {
		order := p.orderFor(r.Host)
		return len(r.Predicted) > 0 && order.Wanted.Replaces(order.Changes, CAFile)
	})
}

// checkRestart is the gate, asked ahead of time.
func (r *rehearsal) checkRestart(host Host, process state.EtcdProcess, drift, unknown []finding.Finding) error {
	if len(drift) == 0 {
		return finding.Refuse(finding.DriftUnknown, "look at its log, and restart it by hand if it hangs",
			"cannot tell whether %s on %s has loaded its files: %s", process.Service, host.Name, unknown[0])
	}
	view, needsRecovery := r.health(host, process)
	process.Service, process.Cluster = process.Service+" on "+host.Name, view
	refusal, refused := errors.AsType[*finding.Refusal](GateMember(process))
	switch {
	case !refused || host.Vars.AllowOutage && !r.isSplit(view, needsRecovery):
		return nil
	case needsRecovery && r.goal.Name != "recover":
		refusal.Hint, refusal.Then = "bring the other members back, or "+recoverHint, "recover"
	}
	return refusal
}

// isSplit reports a cluster in which a restarted member would find no quorum to join, whatever the operator allows.
func (r *rehearsal) isSplit(view state.Membership, needsRecovery bool) bool {
	voters := rules.Filter(view.Members, func(m state.Member) bool { return !m.IsLearner })
	well := rules.Filter(voters, func(m state.Member) bool { return m.ID == view.Self || m.Problem == "" })
	return needsRecovery && r.goal.Name != "recover" && len(well) <= len(voters)/2
}

// health is the member list as the restarting member will see it once its files are in place.
func (m model) health(host Host, process state.EtcdProcess) (view state.Membership, needsRecovery bool) {
	view = m.view(process.Service)
	if view.Members = slices.Clone(view.Members); len(view.Members) == 0 {
		view.Members = m.assumedMembers(process.Service)
	}
	leader, self := max(view.Leader(), 1), m.server(host, process, process.Peer)
	self.Trusts = process.Peer.CA.Certs
	for i, entry := range view.Members {
		for _, other := range rules.Filter(m.Members(), func(h Host) bool { return h.process(process.Service) != nil }) {
			theirs := *other.process(process.Service)
			switch {
			case !theirs.Is(entry):
			case other.Name == host.Name:
				view.Self = entry.ID
			case !theirs.Running:
				view.Members[i].Problem, needsRecovery = "it is stopped", true
			case process.Peer.Pair.Cert.Path != "" && m.access.Connects(self, m.server(other, theirs, theirs.Peer)) != nil:
				view.Members[i].Problem, needsRecovery = "its certificates and this member's do not fit", true
			case len(m.mended) > 0 && (m.mended[other.Name] || view.Leader() == 0):
				view.Members[i].Problem, view.Members[i].Leader, view.Members[i].Applied = "", leader, view.Committed
			}
		}
	}
	return view, needsRecovery
}

// assumedMembers stands in for a member list that nobody could fetch.
func (m model) assumedMembers(service string) []state.Member {
	var members []state.Member
	for i, name := range m.Groups.Members() {
		entry := state.Member{ID: uint64(i + 1), Name: name, Problem: "it did not answer"} //nolint:gosec // An index.
		for _, host := range rules.Filter(m.Members(), func(h Host) bool { return h.Name == name && h.process(service) != nil }) {
			entry.PeerURLs, entry.Problem, entry.Leader = host.process(service).PeerURLs, "", 1
		}
		members = append(members, entry)
	}
	return members
}

// checkStart is CheckStart for files that may be imagined.
func (m model) checkStart(host Host, process state.EtcdProcess) error {
	for _, port := range rules.Filter(process.Ports(), func(port state.Port) bool { return port.Pair.Cert.Path != "" }) {
		restarted := m.server(host, process, port)
		restarted.Trusts, restarted.Options = port.CA.Certs, state.TLSOptions{}
		if err := m.access.Accepts(restarted, restarted, x509.ExtKeyUsageServerAuth); err != nil {
			return err
		}
	}
	return nil
}
