package policy

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"

	"clustercerts/internal/pki"
)

// Codes for a rotation that cannot go on.
const (
	PluginRestartNeeded Code = "plugin_restart_needed"
	RollbackTooLate     Code = "rollback_too_late"
	CANotRenewable      Code = "ca_not_renewable"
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
	goal      EtcdGoal
	authority Authority
	from, to  *x509.Certificate
}

func planRotation(c EtcdCluster, goal EtcdGoal) (EtcdPlan, error) {
	authority, err := c.caInUse()
	if err != nil {
		return EtcdPlan{}, err
	}
	if authority.Next == nil {
		return beginRotation(authority.Signer, goal)
	}
	if authority.Old != nil && !goal.From.Names(authority.Old) {
		return EtcdPlan{}, Refuse(CADiffers, "correct or unset etcd_certs_rotate_from",
			"a rotation is under way from another CA, %s", pki.Fingerprint(authority.Old))
	}
	if goal.Own != nil && !pki.SameCA(goal.Own, authority.Next) && goal.Until != "rollback" && !pki.SameCA(goal.Own, authority.Old) {
		return EtcdPlan{}, Refuse(CADiffers, "finish that one with etcd_certs_ca_cert unset, or set etcd_certs_rotate_until=rollback",
			"a rotation to the CA %s is under way, but etcd_certs_ca_cert is %s", shortID(authority.Next), shortID(goal.Own))
	}
	w, err := c.wanter(authority)
	if err != nil {
		return EtcdPlan{}, err
	}
	r := rotation{wanter: w, goal: goal, authority: authority, from: authority.Old, to: authority.Next}
	if goal.Until == "rollback" {
		if r.retiring() {
			return EtcdPlan{}, Refuse(RollbackTooLate, "finish the rotation, then rotate again", "the old CA has been retired, so there is no way back")
		}
		r.from, r.to = r.to, r.from
	}
	plan, err := r.next()
	plan.Again = plan.Pending() && plan.Phase != "finish"
	if plan.Pending() {
		plan.Outline = r.outline(plan.Phase)
	}
	return plan, err
}

// caInUse is FindCA for jobs that change the CA, which need a working one and every user of etcd.
func (c EtcdCluster) caInUse() (Authority, error) {
	accounted := map[string]bool{}
	for _, host := range c.Hosts {
		accounted[host.Name] = host.InPlay && host.Report != nil || host.Vars.CertDir != "" && len(host.kinds()) == 0
	}
	if missing := slices.DeleteFunc(c.Groups.All(), func(name string) bool { return accounted[name] }); len(missing) > 0 {
		return Authority{}, Refuse(HostAbsent, "bring it back or take it out of the inventory, and run without --limit",
			"refusing to change the CA: %s may use etcd, but failed, did not answer or is outside --limit", some(missing))
	}
	authority, err := c.FindCA()
	switch {
	case err != nil:
		return authority, err
	case authority.Signer == nil:
		return authority, Refuse(CANotFound, "run etcd_certs.yml first", "this cluster has no CA yet")
	default:
		return authority, c.checkUsable(authority.Signer)
	}
}

func beginRotation(current *x509.Certificate, goal EtcdGoal) (EtcdPlan, error) {
	done := func(why string) (EtcdPlan, error) {
		return EtcdPlan{Outline: []string{"Nothing to do: " + why + ". The cluster's CA is " + pki.Fingerprint(current)}}, nil
	}
	switch {
	case goal.Until == "rollback":
		return done("no rotation is under way")
	case !goal.From.Names(current):
		return done("the CA of etcd_certs_rotate_from is not in use")
	case pki.SameCA(goal.Own, current):
		return done("etcd_certs_ca_cert is in use already")
	default:
		return EtcdPlan{NeedsCA: &CARequest{AsNext: true}}, nil
	}
}

// retiring reports whether a member has dropped the CA that is being left.
func (r rotation) retiring() bool {
	return r.from == nil || r.signed(r.from) == 0 &&
		slices.ContainsFunc(r.Members(), func(h EtcdHost) bool { return h.bundle().HasCA(r.to) && !h.bundle().HasCA(r.from) })
}

// next reads like the runbook. Each step returns while it has work, so a later one never starts early.
func (r rotation) next() (EtcdPlan, error) {
	if !r.retiring() {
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
			return reissue, nil
		}
		if r.goal.Until == "trust" || r.goal.Until == "reissue" {
			return r.paused("reissue")
		}
		if err := r.checkPlugins("reissue", r.goal); err != nil {
			return EtcdPlan{}, err
		}
	} else if r.goal.Until == "trust" || r.goal.Until == "reissue" {
		return r.paused("reissue")
	}
	if plan, err := r.settled("retire", r.retired); err != nil || plan.Pending() {
		return plan, err
	}
	return r.round("finish", func(h EtcdHost) (EtcdWanted, error) {
		want := r.base(h)
		want.Unstage = true
		return want, nil
	})
}

func (r rotation) staged(host EtcdHost) (EtcdWanted, error) {
	want := r.base(host)
	if host.Vars.IsMember() && r.goal.Until != "rollback" {
		want.Next, want.Retiring = pki.Certs{r.to}, pki.Certs{r.from}
	}
	return want, nil
}

func (r rotation) trustingBoth(host EtcdHost) (EtcdWanted, error) {
	return r.trusting(host, r.authority.Old, r.authority.Next), nil
}

func (r rotation) reissued(host EtcdHost) (EtcdWanted, error) {
	want, err := r.withLeaves(host, pki.Certs{r.to}, false)
	want.Rekey = true
	return want, err
}

func (r rotation) retired(host EtcdHost) (EtcdWanted, error) {
	want, err := r.reissued(host)
	want.Trust = pki.Certs{r.to}
	if r.from != nil {
		want.Distrust = pki.Certs{r.from}
	}
	if host.Vars.IsMember() && len(r.holders(r.to)) > 0 {
		want.KeyOf = want.Trust
	}
	return want, err
}

func (r rotation) settled(phase string, wanted func(EtcdHost) (EtcdWanted, error)) (EtcdPlan, error) {
	plan, err := r.loaded(phase, wanted)
	if err != nil || plan.Pending() {
		return plan, err
	}
	return plan, r.checkPlugins(phase, r.goal)
}

// loaded has work until the files are written and the members and API servers have started after that.
func (c EtcdCluster) loaded(phase string, wanted func(EtcdHost) (EtcdWanted, error)) (EtcdPlan, error) {
	plan, err := c.round(phase, wanted)
	if plan.addRestarts(c, onDrift); !plan.Pending() {
		plan.APIServers = c.where(EtcdHost.HasStaleAPIServer)
	}
	return plan, err
}

// HasStaleAPIServer reports an API server older than ca.pem, which it reads only at start.
func (h EtcdHost) HasStaleAPIServer() bool {
	return h.Report != nil && ChangedSince(h.Report.Dir.CA.Cert.Modified, h.Report.APIServerStarted)
}

// checkPlugins stops for a network plugin that uses etcd: always after this run
// changed its files, and later for as long as one of its processes is older than they are.
func (c EtcdCluster) checkPlugins(phase string, goal EtcdGoal) error {
	for _, host := range c.targets() {
		for _, plugin := range host.Vars.Plugins() {
			stale := func(h EtcdHost) bool { return h.Report != nil && slices.Contains(h.Report.StalePlugins, plugin.Name) }
			if !plugin.UsesEtcd || goal.Previous != phase && !stale(host) {
				continue
			}
			return Refuse(PluginRestartNeeded,
				"run `kubectl -n kube-system rollout restart "+plugin.Workloads+"`, wait for the pods, then run this playbook again",
				"stopped after the phase %s: %s uses etcd and must load the new files (older processes on: %s)",
				phase, plugin.Name, cmp.Or(some(hostNames(c.where(stale))), "none seen"))
		}
	}
	return nil
}

func (r rotation) paused(phase string) (EtcdPlan, error) {
	return EtcdPlan{Outline: []string{
		"Stopped after the phase " + phase + ". Run again without etcd_certs_rotate_until to finish.",
	}}, r.checkPlugins(phase, r.goal)
}

func (r rotation) outline(current string) []string {
	lines := []string{"Moving to the CA " + pki.Fingerprint(r.to)}
	state := "done"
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
	return lines
}
