package plan

import (
	"crypto/x509"
	"fmt"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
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

func (r rotation) plan() (Plan, error) {
	plan, err := r.next()
	plan.Again, plan.Rotating = plan.Pending() && plan.Phase != "finish", r.rotating && plan.Phase != "repair"
	if plan.Pending() {
		plan.Summary = r.outline(strings.TrimSuffix(plan.Phase, " eviction"))
	}
	return plan, err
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
	r.ledger = r.ledger.Retiring(r.from, r.now)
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
	return r.reloadPlugins("reissue")
}

// checkEveryPort ends a phase on what the running members were seen to do, not on the absence of drift.
func (r rotation) checkEveryPort(claim string, holds func(state.Port) bool) error {
	for member, process := range r.running {
		for _, port := range rules.Filter(process.Ports(), func(port state.Port) bool { return !holds(port) }) {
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
	return r.reloadPlugins(phase)
}

func (r rotation) paused(phase string) (Plan, error) {
	if plan, err := r.reloadPlugins(phase); err != nil || plan.Pending() {
		return plan, err
	}
	return concluded("Stopped after the phase " + phase + ". Run again without etcd_certs_rotate_until to finish."), nil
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
	does := "stops after trust, reissue and retire for you to restart it"
	if len(r.evictors()) > 0 {
		does = "evicts its pods after trust, reissue and retire"
	}
	for _, plugin := range r.pluginsOnEtcd() {
		lines = append(lines, plugin.Name+" uses etcd, so the run "+does)
	}
	return lines
}
