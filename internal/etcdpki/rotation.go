package etcdpki

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

var phases = []struct{ name, does string }{
	{"stage", "store the new CA on every member"},
	{"trust", "add it to ca.pem everywhere, then restart the members and API servers one at a time"},
	{"reissue", "give every certificate a new key under it, with no restart"},
	{"retire", "remove the other CA, then restart the members and API servers one at a time"},
	{"finish", "remove the rotation's files"},
}

// rotation moves a cluster from one CA to another. A rollback is the same move, backwards.
type rotation struct {
	wanter
	goal      Goal
	authority Authority
	from, to  *x509.Certificate
}

func planRotation(c Cluster, goal Goal) (Plan, error) {
	authority, err := c.caInUse()
	if err != nil {
		return Plan{}, err
	}
	if authority.Next == nil {
		return c.beginRotation(authority, goal)
	}
	if authority.Old != nil && !goal.From.Names(authority.Old) {
		return Plan{}, finding.Refuse(finding.CADiffers, "correct or unset etcd_certs_rotate_from",
			"a rotation is under way from another CA, %s", pki.Fingerprint(authority.Old))
	}
	if goal.Own != nil && !pki.SameCA(goal.Own, authority.Next) && goal.Until != "rollback" && !pki.SameCA(goal.Own, authority.Old) {
		return Plan{}, finding.Refuse(finding.CADiffers, "finish that one with etcd_certs_ca_cert unset, or set etcd_certs_rotate_until=rollback",
			"a rotation to the CA %s is under way, but etcd_certs_ca_cert is %s", shortID(authority.Next), shortID(goal.Own))
	}
	w, err := c.wanter(authority)
	if err != nil {
		return Plan{}, err
	}
	r := rotation{wanter: w, goal: goal, authority: authority, from: authority.Old, to: authority.Next}
	if goal.Until == "rollback" {
		if authority.Retiring || authority.Old == nil {
			return Plan{}, stuck(finding.RollbackTooLate, "",
				"the old CA has been retired, so there is no way back; finish this rotation, then rotate again")
		}
		r.from, r.to = r.to, r.from
	}
	if !pki.ValidAt(r.to, r.now) {
		return Plan{}, stuck(finding.CAExpired, "", "refusing to move to the CA %s: it is valid only from %s to %s",
			shortID(r.to), pki.Date(r.to.NotBefore), pki.Date(r.to.NotAfter))
	}
	return r.plan()
}

func (r rotation) plan() (Plan, error) {
	plan, err := r.next()
	plan.Again = plan.Pending() && plan.Phase != "finish"
	if plan.Pending() {
		plan.Summary = r.outline(plan.Phase)
	}
	return plan, err
}

// caInUse is FindCA for jobs that change the CA, which need a working one and every user of etcd.
func (c Cluster) caInUse() (Authority, error) {
	accounted := map[string]bool{}
	for _, host := range c.Hosts {
		accounted[host.Name] = host.InPlay && host.Report != nil || host.Vars.CertDir != "" && len(host.kinds()) == 0
	}
	missing := slices.DeleteFunc(c.Groups.All(), func(name string) bool { return accounted[name] })
	if missing = append(missing, hostNames(c.unseenClients())...); len(missing) > 0 {
		return Authority{}, finding.Refuse(finding.HostAbsent, "bring it back or take it out of the inventory, and run without --limit",
			"refusing to change the CA: %s may use etcd, but failed, did not answer or is outside --limit", finding.Some(missing))
	}
	if err := c.checkAccounted(); err != nil {
		return Authority{}, err
	}
	authority, err := c.FindCA()
	switch {
	case err != nil:
		return authority, err
	case authority.Signer == nil:
		return authority, finding.Refuse(finding.CANotFound, "run etcd_certs.yml first", "this cluster has no CA yet")
	default:
		return authority, c.checkUsable(authority.Signer)
	}
}

func (c Cluster) beginRotation(authority Authority, goal Goal) (Plan, error) {
	current, why := authority.Signer, ""
	switch {
	case goal.Until == "rollback":
		why = "no rotation is under way"
	case !goal.From.Names(current):
		why = "the CA of etcd_certs_rotate_from is not in use"
	case goal.From == "" && goal.Own == nil && c.rotatedSince(goal, current):
		why = "etcd's CA was replaced earlier in this job"
	case pki.SameCA(goal.Own, current):
		why = "etcd_certs_ca_cert is in use already"
	case goal.Last() != "":
		why = "the rotation is over"
	default:
		return Plan{NeedsCA: &CARequest{AsNext: true, Ledger: c.ledger().Noting(goal.Own, false, c.Now())}}, nil
	}
	// The last rotation is over only while no host has brought its CA back.
	if len(c.ledger()) > 0 {
		w, err := c.wanter(authority)
		if err != nil {
			return Plan{}, err
		}
		goal.Until = "retire"
		if plan, err := (rotation{wanter: w, goal: goal, authority: authority, to: current}).plan(); err != nil || plan.Pending() {
			return plan, err
		}
	}
	return concluded("Nothing to do: " + why + ". The cluster's CA is " + pki.Fingerprint(current)), nil
}

// next reads like the runbook. Each step returns while it has work, so a later one never starts early.
func (r rotation) next() (Plan, error) {
	if plan, err := r.repair(r.authority); err != nil || plan.Pending() {
		return plan, err
	}
	pauses := r.goal.Until == "trust" || r.goal.Until == "reissue"
	if !r.retiring(r.from, r.to) {
		if plan, err := r.move(); err != nil || plan.Pending() || pauses {
			return plan, err
		}
	} else if pauses {
		return r.paused("reissue")
	}
	r.ledger = r.ledger.Noting(r.from, true, r.now)
	if plan, err := r.settled("retire", r.retired); err != nil || plan.Pending() {
		return plan, err
	}
	return r.round("finish", func(h Host) (Wanted, error) {
		want := r.base(h)
		want.Unstage = true
		return want, nil
	})
}

// move is the phases up to the point where nothing rests on the old CA any more.
func (r rotation) move() (Plan, error) {
	if plan, err := r.round("stage", r.staged); err != nil || plan.has(WriteCerts, PlaceCAKey) {
		return plan, err
	}
	reissue, err := r.round("reissue", r.reissued)
	if err != nil {
		return reissue, err
	}
	if reissue.Pending() {
		if plan, err := r.settled("trust", r.trustingBoth); err != nil || plan.Pending() {
			return plan, err
		}
		if r.goal.Until == "trust" {
			return r.paused("trust")
		}
		return reissue, r.checkEveryPort("trust the CA", func(port state.Port) bool { return port.CA.Path == "" || port.ProvesTrust(r.to) })
	}
	servesNew := func(port state.Port) bool {
		return port.Pair.Cert.Path == "" || port.Served.Issuer(pki.Certs{r.to}) != nil
	}
	if err := r.checkEveryPort("serve a certificate from the CA", servesNew); err != nil {
		// A process may hold on to the old leaf, as behind a bind mount of the single file.
		if reissue.addRestarts(r.Cluster, onDrift); !reissue.Pending() {
			return reissue, err
		}
		return reissue, nil
	}
	if r.goal.Until == "trust" || r.goal.Until == "reissue" {
		return r.paused("reissue")
	}
	return Plan{}, r.checkPlugins("reissue", r.goal)
}

// checkEveryPort ends a phase on what the running members were seen to do, not on the absence of drift.
func (r rotation) checkEveryPort(claim string, holds func(state.Port) bool) error {
	for member, process := range r.running {
		for _, port := range plan.Filter(process.Ports(), func(port state.Port) bool { return !holds(port) }) {
			return finding.Refuse(finding.DriftUnknown, "look at its log, and restart it by hand if it hangs",
				"refusing to go on: %s on %s was not seen to %s %s at %s", process.Service, member.Name, claim, shortID(r.to), port.Address)
		}
	}
	return nil
}

func (r rotation) staged(host Host) (Wanted, error) {
	want := r.base(host)
	if host.Vars.IsMember() && r.goal.Until != "rollback" {
		want.Next, want.Retiring = pki.Certs{r.to}, pki.Certs{r.from}
		if len(r.holders(r.to)) > 0 {
			want.NextKeyOf = want.Next
		}
	}
	return want, nil
}

func (r rotation) trustingBoth(host Host) (Wanted, error) {
	return r.trusting(host, r.authority.Old, r.authority.Next), nil
}

func (r rotation) reissued(host Host) (Wanted, error) {
	want, err := r.withLeaves(host, pki.Certs{r.to}, false)
	want.Rekey = true
	return want, err
}

func (r rotation) retired(host Host) (Wanted, error) {
	want, err := r.reissued(host)
	r.setTrust(&want, host, pki.Certs{r.to})
	want.Keyless = r.signsOutside(r.to)
	if r.from != nil {
		want.Distrust, want.Sweep = append(want.Distrust, r.from), true
	}
	if host.Vars.IsMember() && len(r.holders(r.to)) > 0 {
		want.KeyOf = want.Trust
	}
	return want, err
}

func (r rotation) settled(phase string, wanted func(Host) (Wanted, error)) (Plan, error) {
	plan, err := r.loaded(phase, wanted)
	if err != nil || plan.Pending() {
		return plan, err
	}
	return plan, r.checkPlugins(phase, r.goal)
}

func (r rotation) paused(phase string) (Plan, error) {
	return concluded("Stopped after the phase " + phase + ". Run again without etcd_certs_rotate_until to finish."),
		r.checkPlugins(phase, r.goal)
}

func (r rotation) outline(current string) []string {
	lines := []string{"Moving to the CA " + pki.Fingerprint(r.to) + ", which ends on " + pki.Date(r.to.NotAfter)}
	state := "done"
	if current == "repair" {
		lines, state = append(lines, "[NOW] repair: mend the members that could not restart with the files that they have"), "later"
	}
	for _, phase := range phases {
		if phase.name == current {
			state = "NOW"
		}
		lines = append(lines, fmt.Sprintf("[%s] %s: %s", state, phase.name, phase.does))
		if phase.name == r.goal.Until && phase.name != "retire" && state != "done" {
			break
		}
		if state == "NOW" {
			state = "later"
		}
	}
	for _, plugin := range r.pluginsOnEtcd() {
		lines = append(lines, plugin.Name+" uses etcd, so the run stops after trust, reissue and retire for you to restart it")
	}
	return lines
}

// rotatedSince needs a retirement, since Kubespray does not backdate its CA and a young one would pass for ours.
// A rollback retires a CA too, so the dates of the one in use count where they are our own.
func (c Cluster) rotatedSince(goal Goal, current *x509.Certificate) bool {
	retiredSince := func(entry state.LedgerEntry) bool { return entry.Retired && !entry.At.Before(goal.Since) }
	isNew := !plan.IsRoot(current) || !current.NotBefore.Add(pki.Backdate).Before(goal.Since)
	return !goal.Since.IsZero() && isNew && slices.ContainsFunc(slices.Collect(maps.Values(c.ledger())), retiredSince)
}
