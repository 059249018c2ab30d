package policy

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/pki"
)

// OutageNeeded is the code for a recovery that waits for the operator's consent.
const OutageNeeded Code = "outage_needed"

// planRecovery makes the files consistent under the best CA there is, then gets every process to load them.
func planRecovery(c EtcdCluster, goal EtcdGoal) (EtcdPlan, error) {
	if members := len(c.Groups.Members()); len(slices.DeleteFunc(c.Members(), func(h EtcdHost) bool { return !h.InPlay })) <= members/2 {
		return EtcdPlan{}, Refuse(HostAbsent, "bring more members back, and run without --limit",
			"refusing to recover: most of the %d members must answer and be within --limit", members)
	}
	authority := c.bestCA(goal)
	ca := authority.Signer
	if ca == nil || goal.Own != nil && goal.Replaced == nil && (!pki.SameCA(goal.Own, ca) || len(c.holders(ca)) == 0) {
		return c.replaceCA(authority, goal), nil
	}
	w, err := c.wanter(authority)
	if err != nil {
		return EtcdPlan{}, err
	}
	if w.replacing = goal.Replaced != nil; !pki.ValidAt(ca, w.now) {
		if len(c.holders(ca)) == 0 || !pki.SignedBy(ca, ca) {
			return c.replaceCA(authority, goal), nil
		}
		return w.requestRenewal(ca, goal)
	}
	ordinary := w.ordinary(authority, false)
	plan, err := c.round("recover", func(h EtcdHost) (EtcdWanted, error) {
		want, err := ordinary(h)
		want.Rekey, want.Unstage = true, authority.Next == nil
		return want, err
	})
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Code == CAKeyLost && goal.Replaced == nil {
		return c.replaceCA(authority, goal), nil
	}
	if err != nil {
		return plan, err
	}
	if authority.Next != nil && c.isStranded(authority, goal) {
		return c.replaceCA(authority, goal), nil
	}
	if authority.Next != nil {
		plan.Warnings = filter(c.CAFindings(authority), func(f Finding) bool { return f.Code == RotationOpen })
	}
	if err := plan.revive(c, ca, goal); err != nil {
		return plan, err
	}
	// Such a member's files are mended first, so that it can be started.
	if unknown := filter(c.targets(), EtcdHost.isStoppedAndUndeclared); len(unknown) > 0 && !goal.rehearsing {
		if plan.Again = len(plan.Orders)+len(plan.Revivals)+len(plan.Restarts) > 0; !plan.Again {
			return plan, Refuse(NotRunning, "start it yourself, or set etcd_certs_env_dir; then run again",
				"etcd on %s is stopped, and there is no %s to say how it runs", some(hostNames(unknown)), unknown[0].Vars.EnvFile("etcd"))
		}
	}
	return plan, nil
}

func (h EtcdHost) isStoppedAndUndeclared() bool {
	return h.Vars.IsMember() && h.Report.HasEtcd && len(h.Report.Processes)+len(h.Report.Strays) == 0
}

// isStranded reports a rotation that lacks a key both to finish and to go back.
func (c EtcdCluster) isStranded(authority Authority, goal EtcdGoal) bool {
	lacksKey := func(until string) bool {
		_, err := planProven(c, EtcdGoal{Name: "rotate", Planner: goal.Planner, Until: until})
		refusal, ok := errors.AsType[*Refusal](err)
		return ok && (refusal.Code == CAKeyLost || refusal.Code == CAExpired || refusal.Code == RollbackTooLate)
	}
	return goal.Renewed == nil && pki.ValidAt(authority.Signer, c.Now()) && lacksKey("retire") && lacksKey("rollback")
}

// replaceCA gives up the CAs that the cluster has, for good.
func (c EtcdCluster) replaceCA(authority Authority, goal EtcdGoal) EtcdPlan {
	ledger, now := c.ledger(), c.Now()
	for _, ca := range c.candidates() {
		staged := slices.ContainsFunc(c.Members(), func(h EtcdHost) bool { return pki.SameCA(h.stagedCA(), ca) })
		if !pki.SameCA(ca, goal.Own) && (staged || c.signed(ca) > 0 || authority.Signer != nil && authority.cas().HasCA(ca)) {
			ledger = ledger.noting(ca, true, now)
		}
	}
	return EtcdPlan{NeedsCA: &CARequest{Ledger: ledger.noting(goal.Own, false, now)}}
}

// bestCA is the cluster's CA where that is clear. Otherwise it prefers the CA that needs no outage, then no new key.
func (c EtcdCluster) bestCA(goal EtcdGoal) Authority {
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
func (c EtcdCluster) likeliestCA() Authority {
	all := c.candidates()
	candidates := filter(filter(all, pki.CanSign), c.ledger().Keeps)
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
func (c EtcdCluster) accepting(ca *x509.Certificate) int {
	return len(slices.DeleteFunc(c.Members(), func(h EtcdHost) bool {
		return !slices.ContainsFunc(h.Report.Processes, func(p EtcdProcess) bool { return p.accepts(ca) })
	}))
}

func (p EtcdProcess) accepts(ca *x509.Certificate) bool {
	return p.Running && (p.Peer.Trust[pki.Fingerprint(ca)].Trusted || p.Peer.AcceptsOwnLeaf && p.Peer.Served.Issuer(pki.Certs{ca}) != nil)
}

// revive rolls the members that can be rolled, and restarts the others together.
func (p *EtcdPlan) revive(c EtcdCluster, ca *x509.Certificate, goal EtcdGoal) error {
	p.addRestarts(c, onDrift)
	p.Warnings = slices.DeleteFunc(p.Warnings, func(f Finding) bool { return f.Code == NotRunning })
	var outage []string
	consent := true
	p.Restarts = slices.DeleteFunc(p.Restarts, func(r Restart) bool {
		// A member that has lost its pair shows nothing to a probe, but it cannot know a CA that was just made.
		if len(r.Predicted) == 0 && goal.Replaced != nil && goal.Own == nil {
			r.Predicted = because(CANotLoaded, r.Service, "it cannot have loaded the new CA")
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
				p.Revivals = append(p.Revivals, Restart{Host: host, Service: process.Service, Predicted: because(NotRunning, process.Service, "it is stopped")})
			}
		}
		order := p.orderFor(host)
		if report := host.Report; report.HasAPIServer &&
			(p.Pending() || report.APIServerStarted.IsZero() || host.HasStaleAPIServer() || order.Wanted.Replaces(order.Changes, CAFile)) {
			p.APIServers = append(p.APIServers, host)
		}
	}
	p.Outline = p.recoveryOutline(c, ca, goal, outage)
	if outage != nil || goal.Replaced != nil || goal.Renewed != nil {
		if err := c.checkNobodyIsLeftOut(); err != nil {
			return err
		}
	}
	if !consent {
		return Refuse(OutageNeeded, "run again with -e etcd_certs_allow_outage=true",
			"recovery needs an outage, and has changed nothing. It would:\n  %s", strings.Join(p.Outline, "\n  "))
	}
	return nil
}

// checkNobodyIsLeftOut is for a recovery that changes what the members trust. A host that is down cannot be waited for.
func (c EtcdCluster) checkNobodyIsLeftOut() error {
	asked := map[string]bool{}
	for _, host := range c.Hosts {
		asked[host.Name] = host.InPlay || host.Report == nil
	}
	if left := filter(c.Groups.All(), func(name string) bool { return !asked[name] }); len(left) > 0 {
		return Refuse(HostAbsent, "run without --limit", "refusing to recover: it would shut out %s, which is outside --limit", some(left))
	}
	return c.checkAccounted()
}

// canRoll reports whether the other members hold quorum under the CA while this one restarts.
func (c EtcdCluster) canRoll(restart Restart, ca *x509.Certificate) bool {
	others := 0
	for _, host := range c.Members() {
		for _, process := range host.Report.Processes {
			if host.Name != restart.Host.Name && process.Service == restart.Service && process.accepts(ca) {
				others++
			}
		}
	}
	return others > len(c.Groups.Members())/2
}

func (p EtcdPlan) recoveryOutline(c EtcdCluster, ca *x509.Certificate, goal EtcdGoal, outage []string) []string {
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
		lines = append(lines, "bring back the API servers on "+some(hostNames(p.APIServers)))
	}
	for _, plugin := range c.pluginsOnEtcd() {
		lines = append(lines, "leave to you: kubectl -n kube-system rollout restart "+plugin.Workloads)
	}
	return lines
}
