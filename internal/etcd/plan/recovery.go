package plan

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// planRecovery makes the files consistent under the best CA there is, then gets every process to load them.
func planRecovery(c Cluster, goal Goal) (Plan, error) {
	if members := len(c.Groups.Members()); len(slices.DeleteFunc(c.Members(), func(h Host) bool { return !h.InPlay })) <= members/2 {
		return Plan{}, finding.Refuse(finding.HostAbsent, "bring more members back, and run without --limit",
			"refusing to recover: most of the %d members must answer and be within --limit", members)
	}
	authority := c.bestCA(goal)
	ca := authority.Signer
	if ca == nil || goal.Own != nil && goal.Replaced == nil && (!pki.SameCA(goal.Own, ca) || !c.canSign(ca)) {
		return c.replaceCA(authority, goal), nil
	}
	w, err := c.wanter(authority)
	if err != nil {
		return Plan{}, err
	}
	if w.replacing = goal.Replaced != nil; !pki.ValidAt(ca, w.now) {
		if len(c.holders(ca)) == 0 || !pki.SignedBy(ca, ca) {
			return c.replaceCA(authority, goal), nil
		}
		return w.requestRenewal(ca, goal)
	}
	ordinary := w.ordinary(authority, false)
	planned, err := c.round("recover", func(h Host) (Wanted, error) {
		want, err := ordinary(h)
		want.Rekey, want.Unstage = true, authority.Next == nil
		return want, err
	})
	if refusal, ok := errors.AsType[*finding.Refusal](err); ok && refusal.Code == finding.CAKeyLost && goal.Replaced == nil {
		return c.replaceCA(authority, goal), nil
	}
	if err != nil {
		return planned, err
	}
	if authority.Next != nil && c.isStranded(authority, goal) {
		return c.replaceCA(authority, goal), nil
	}
	if authority.Next != nil {
		planned.Warnings = rules.Filter(c.CAFindings(authority), func(f finding.Finding) bool { return f.Code == finding.RotationOpen })
	}
	for _, host := range c.restored() {
		planned.Warnings = append(planned.Warnings, finding.New(finding.CARetired, host.Name,
			"its API server lets in a CA or key that a rotation has retired, and gets its way into etcd back; run rotate_all.yml next"))
	}
	if err := planned.revive(c, ca, goal); err != nil {
		return planned, err
	}
	// Such a member's files are mended first, so that it can be started.
	if unknown := rules.Filter(c.targets(), Host.isStoppedAndUndeclared); len(unknown) > 0 && !goal.Rehearsing {
		if planned.Again = len(planned.Orders)+len(planned.Revivals)+len(planned.Restarts) > 0; !planned.Again {
			return planned, finding.Refuse(finding.NotRunning, "start it yourself, or set etcd_certs_env_dir; then run again",
				"etcd on %s is stopped, and there is no %s to say how it runs", finding.Some(hostNames(unknown)), unknown[0].Vars.EnvFile("etcd"))
		}
	}
	return planned, nil
}

func (h Host) isStoppedAndUndeclared() bool {
	return h.Vars.IsMember() && h.Report.HasEtcd && len(h.Report.Processes)+len(h.Report.Strays) == 0
}

// isStranded reports a rotation that lacks a key both to finish and to go back.
func (c Cluster) isStranded(authority Authority, goal Goal) bool {
	lacksKey := func(until string) bool {
		_, err := planProven(c, Goal{Goal: job.Goal{Name: "rotate", Until: until}, Planner: goal.Planner})
		refusal, ok := errors.AsType[*finding.Refusal](err)
		return ok && (refusal.Code == finding.CAKeyLost || refusal.Code == finding.CAExpired || refusal.Code == finding.RollbackTooLate)
	}
	return goal.Renewed == nil && pki.ValidAt(authority.Signer, c.Now()) && lacksKey("retire") && lacksKey("rollback")
}

// replaceCA gives up the CAs that the cluster has, for good.
func (c Cluster) replaceCA(authority Authority, goal Goal) Plan {
	ledger, now := c.ledger(), c.Now()
	for _, ca := range c.candidates() {
		staged := slices.ContainsFunc(c.Members(), func(h Host) bool { return pki.SameCA(h.stagedCA(), ca) })
		if !pki.SameCA(ca, goal.Own) && (staged || c.signed(ca) > 0 || authority.Signer != nil && authority.cas().HasCA(ca)) {
			ledger = ledger.Retiring(ca, now)
		}
	}
	return Plan{NeedsCA: &CARequest{Ledger: ledger.Noting(goal.Own, false, now)}}
}

// bestCA is the cluster's CA where that is clear. Otherwise it prefers the CA that needs no outage, then no new key.
func (c Cluster) bestCA(goal Goal) Authority {
	if goal.Replaced != nil {
		return Authority{Signer: goal.Replaced}
	}
	authority, err := c.FindCA()
	if err != nil {
		authority = c.likeliestCA()
	}
	renewed := goal.Renewed
	if own := goal.Own; renewed == nil && pki.SameCA(own, authority.Signer) && betterEdition(own, authority.Signer, c.Now()) {
		renewed = own
	}
	for _, ca := range []**x509.Certificate{&authority.Signer, &authority.Old, &authority.Next} {
		if pki.SameCA(*ca, renewed) {
			*ca = renewed
		}
	}
	return authority
}

// likeliestCA keeps a rotation open, since dropping it would leave both of its CAs trusted.
func (c Cluster) likeliestCA() Authority {
	all := c.candidates()
	candidates := rules.Filter(rules.Filter(all, pki.CanSign), c.ledger().Keeps)
	if len(candidates) == 0 {
		return Authority{}
	}
	score := func(ca *x509.Certificate) []int {
		return []int{c.accepting(ca), min(1, len(c.holders(ca))), c.signed(ca)}
	}
	best := slices.MaxFunc(candidates, func(a, b *x509.Certificate) int { return slices.Compare(score(a), score(b)) })
	switch old, next, _ := c.staged(all); {
	case next == best:
		return Authority{Signer: best, Old: old, Next: next, Retiring: c.retiring(old, next)}
	case next != nil && (old == nil || old == best):
		return Authority{Signer: best, Old: best, Next: next}
	default:
		return Authority{Signer: best}
	}
}

// accepting counts the members whose running etcd is known to trust exactly this CA.
func (c Cluster) accepting(ca *x509.Certificate) int {
	return len(slices.DeleteFunc(c.Members(), func(h Host) bool {
		return !slices.ContainsFunc(h.Report.Processes, func(p state.EtcdProcess) bool { return p.Accepts(ca) })
	}))
}

// revive rolls the members that can be rolled, and restarts the others together.
func (p *Plan) revive(c Cluster, ca *x509.Certificate, goal Goal) error {
	p.addRestarts(c, onDrift)
	p.Warnings = slices.DeleteFunc(p.Warnings, func(f finding.Finding) bool {
		return f.Code == finding.NotRunning || f.Code == finding.NoLeader || f.Code == finding.Crashing
	})
	var outage []string
	consent := true
	p.Restarts = slices.DeleteFunc(p.Restarts, func(r Restart) bool {
		// A member that has lost its pair shows nothing to a probe, but it cannot know a CA that was just made.
		if len(r.Predicted) == 0 && goal.Replaced != nil && goal.Own == nil {
			r.Predicted = finding.One(finding.CANotLoaded, r.Service, "it cannot have loaded the new CA")
		}
		if len(r.Predicted) == 0 || c.canRoll(r, ca) {
			return false
		}
		p.Revivals, outage = append(p.Revivals, r), append(outage, r.Service+" on "+r.Host.Name)
		consent = consent && r.Host.Vars.AllowOutage
		return true
	})
	for _, host := range c.targets() {
		for _, process := range host.Report.Processes {
			if !process.Running && process.HasData {
				p.Revivals = append(p.Revivals, Restart{
					Host: host, Service: process.Service, Predicted: finding.One(finding.NotRunning, process.Service, "it is stopped"),
				})
			}
		}
		order := p.orderFor(host)
		if report := host.Report; report.HasAPIServer &&
			(p.Pending() || report.APIServerStarted.IsZero() || host.HasStaleAPIServer() || order.Wanted.Replaces(order.Changes, CAFile)) {
			p.APIServers = append(p.APIServers, host)
		}
	}
	p.Summary = p.recoveryOutline(c, ca, goal, outage)
	if outage != nil || goal.Replaced != nil || goal.Renewed != nil {
		if err := c.checkNobodyIsLeftOut(); err != nil {
			return err
		}
	}
	if !consent {
		return finding.Refuse(finding.OutageNeeded, "run again with -e etcd_certs_allow_outage=true",
			"recovery needs an outage, and has changed nothing. It would:\n  %s", strings.Join(p.Summary, "\n  "))
	}
	return nil
}

// checkNobodyIsLeftOut is for a recovery that changes what the members trust. A host that is down cannot be waited for.
func (c Cluster) checkNobodyIsLeftOut() error {
	asked := map[string]bool{}
	for _, host := range c.Hosts {
		asked[host.Name] = host.InPlay || host.Report == nil
	}
	left := rules.Filter(c.Groups.All(), func(name string) bool { return !asked[name] })
	if left = append(left, hostNames(rules.Filter(c.unseenClients(), func(h Host) bool { return !h.InPlay }))...); len(left) > 0 {
		return finding.Refuse(finding.HostAbsent, "run without --limit",
			"refusing to recover: it would shut out %s, which is outside --limit", finding.Some(left))
	}
	return c.checkAccounted()
}

// canRoll reports whether the other members hold quorum under the CA while this one restarts.
func (c Cluster) canRoll(restart Restart, ca *x509.Certificate) bool {
	others := 0
	for _, host := range c.Members() {
		for _, process := range host.Report.Processes {
			if host.Name != restart.Host.Name && process.Service == restart.Service && process.Accepts(ca) {
				others++
			}
		}
	}
	return others > len(c.Groups.Members())/2
}

func (p Plan) recoveryOutline(c Cluster, ca *x509.Certificate, goal Goal, outage []string) []string {
	if !p.Pending() {
		return []string{"Nothing to recover: the files are sound, and every process has loaded them."}
	}
	lines := []string{"keep the CA " + pki.Fingerprint(ca)}
	if goal.Replaced != nil {
		lines[0] = "replace the CA, because none on the members can be used"
	} else if goal.Renewed != nil {
		lines[0] = "renew the expired CA with its own key"
	}
	lines = append(lines, fmt.Sprintf("repair the files of %d host(s), and leave etcd's data untouched", len(p.Orders)))
	if outage != nil {
		lines = append(lines, "restart together, which is an outage: "+strings.Join(outage, ", "))
	}
	if len(p.APIServers) > 0 {
		lines = append(lines, "bring back the API servers on "+finding.Some(hostNames(p.APIServers)))
	}
	for _, plugin := range c.pluginsOnEtcd() {
		lines = append(lines, "leave to you: kubectl -n kube-system rollout restart "+plugin.Workloads)
	}
	return lines
}
