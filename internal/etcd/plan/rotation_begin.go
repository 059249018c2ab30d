package plan

import (
	"cmp"
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// planRotation begins a rotation, goes on with the open one, or sees that the last one is still complete.
func planRotation(c Cluster, goal Goal) (Plan, error) {
	authority, err := c.caInUse(goal)
	if err != nil {
		return Plan{}, err
	}
	verdict, err := c.decide(authority, goal)
	if err != nil {
		return Plan{}, err
	}
	if verdict.Begins {
		return Plan{NeedsCA: &CARequest{AsNext: true, Ledger: c.ledger().Noting(goal.Own, false, c.Now())}}, nil
	}
	w, err := c.wanter(authority)
	if err != nil {
		return Plan{}, err
	}
	r := rotation{wanter: w, goal: goal, authority: authority, from: authority.Old, to: cmp.Or(authority.Next, authority.Signer)}
	if verdict.Resumes {
		return r.resume()
	}
	return r.settle(verdict.Done)
}

// caInUse is FindCA for jobs that change the CA, which need a working one and every user of etcd.
func (c Cluster) caInUse(goal Goal) (Authority, error) {
	accounted := map[string]bool{}
	for _, host := range c.Hosts {
		accounted[host.Name] = host.InPlay && host.Report != nil || host.Vars.CertDir != "" && len(host.kinds()) == 0
	}
	missing := slices.DeleteFunc(c.Groups.All(), func(name string) bool { return accounted[name] })
	if err := cmp.Or(job.CheckAllAnswer(append(missing, hostNames(c.unseenClients())...)), c.checkAccounted()); err != nil {
		return Authority{}, err
	}
	// Where rotate_all.yml has nothing to begin, its part Open repairs such hosts before etcd's turn.
	if refusal := c.refuseRestored(); refusal != nil && (!goal.IsWhole() || goal.draftsRecord() || !goal.DryRun) {
		return Authority{}, refusal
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

// draftsRecord reports that rotate_all.yml is about to begin, and has yet to note etcd's CA.
func (g Goal) draftsRecord() bool {
	return g.Part == job.Look && g.Record != nil && g.Record.Etcd == nil
}

// recorded is the CA that rotate_all.yml is to retire, or nil.
func (g Goal) recorded() *x509.Certificate {
	if g.Record == nil {
		return nil
	}
	return g.Record.Etcd.Leaf()
}

func (c Cluster) decide(authority Authority, goal Goal) (job.Verdict, error) {
	s := job.Standing{Half: job.Etcd, CA: authority.Signer, Ledger: c.ledger(), Next: goal.Own}
	if authority.Next != nil {
		s.CA, s.Open, s.Retiring = authority.Old, true, authority.Retiring || authority.Old == nil
	}
	for _, member := range c.Members() {
		s.Former = append(s.Former, rules.Filter(member.Report.FormerCAs, func(ca *x509.Certificate) bool { return !c.mostly(ca) })...)
	}
	switch old := goal.recorded(); {
	case !goal.IsWhole():
	case goal.draftsRecord():
		// A key that waits for the outside signer is a rotation too. The one that a rehearsal imagines is this job's.
		imagined := goal.Replaced != nil || goal.Last() != ""
		waits := slices.ContainsFunc(c.Members(), func(h Host) bool { return h.Report.Dir.RequestKey != "" })
		s.Open, s.OfWhole = s.Open || waits && !imagined, imagined
	case old == nil:
		goal.From, goal.Until = "", "finish"
	case s.CA == nil || pki.SameCA(s.CA, old):
		goal.From, s.OfWhole = "", true
	default:
		goal.From, s.Former, s.OfWhole = pki.Thumbprint(pki.Thumbprints(old)[0]), pki.Certs{old}, !s.Open
	}
	return goal.Decide(s)
}

// record is rotate_all.yml's, with etcd's CA in it.
func (c Cluster) record(goal Goal) *job.Record {
	if !goal.draftsRecord() {
		return goal.Record
	}
	record := *goal.Record
	if authority, err := c.FindCA(); err == nil && authority.Signer != nil {
		record.Etcd = pki.Certs{authority.Signer}
	}
	return &record
}

func (r rotation) resume() (Plan, error) {
	if own := r.goal.Own; r.goal.Until == "rollback" {
		r.from, r.to = r.to, r.from
	} else if own != nil && !pki.SameCA(own, r.to) && !pki.SameCA(own, r.from) {
		return Plan{}, finding.Refuse(finding.CADiffers, "finish that one with etcd_certs_ca_cert unset, or set etcd_certs_rotate_until=rollback",
			"a rotation to the CA %s is under way, but etcd_certs_ca_cert is %s", shortID(r.to), shortID(own))
	}
	if !pki.ValidAt(r.to, r.now) {
		return Plan{}, stuck(finding.CAExpired, "", "refusing to move to the CA %s: it is valid only from %s to %s",
			shortID(r.to), pki.Date(r.to.NotBefore), pki.Date(r.to.NotAfter))
	}
	r.rotating = true
	return r.plan()
}

// settle has work where a host has brought a retired CA back.
func (r rotation) settle(why string) (Plan, error) {
	if r.goal.Part == job.Close {
		r.ledger, r.rotating = r.ledger.Merged(r.kubeLedger()), true
		return r.round("close", func(h Host) (Wanted, error) { return r.base(h), nil })
	}
	if r.goal.Until = "retire"; len(r.ledger) > 0 {
		if plan, err := r.plan(); err != nil || plan.Pending() {
			return plan, err
		}
	}
	if r.goal.IsWhole() {
		why = "etcd's part is done"
	}
	return concluded(why + ". etcd's CA is " + pki.Fingerprint(r.to)), nil
}
