package plan

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
)

// rotate begins a rotation, goes on with the open one, or sees that the last one is still complete.
func (j job) rotate() (Round, error) {
	s, verdict, err := j.decide()
	switch {
	case err != nil:
		return Round{}, err
	case verdict.Done != "":
		return j.settle(s, verdict.Done)
	}
	round, err := j.resume(s)
	if verdict.Begins {
		round.Warnings = append(round.Warnings, j.Signer.rootWarnings()...)
	}
	return round, err
}

// decide gives a rotation that begins its record.
func (j job) decide() (s standing, verdict jobs.Verdict, err error) {
	s = readStanding(j.Nodes)
	told := jobs.Standing{Half: jobs.Kube, CA: s.inUse(ClusterCA).Leaf(), Ledger: s.ledger, OfWhole: j.lastWhole() != nil}
	if s.record != nil {
		told.CA, told.OfWhole = cmp.Or(s.record.CAs[ClusterCA].Leaf(), told.CA), s.record.By == jobs.Whole
		told.Open, told.Retiring, told.Abandoned = true, s.retiring(), s.abandoned()
	} else if told.CA == nil {
		return s, verdict, finding.Refuse(finding.CARetired,
			"bring back a control plane that has the new CA, or remove "+LedgerFile+" from all",
			"every control plane has a CA that a rotation has retired")
	}
	if verdict, err = j.goal.Decide(told); err == nil && verdict.Begins {
		s.record, err = j.begin(s)
	}
	return s, verdict, err
}

// lastWhole is the record of the last rotate_all.yml, if that retired the CA of kube_certs_rotate_from.
func (j job) lastWhole() *Rotation {
	for _, node := range j.controlPlanes {
		if last := node.Observed.material(WholeFile).Rotation; last != nil && slices.ContainsFunc(last.CAs[ClusterCA], j.goal.From.Names) {
			over := *last
			over.Over = true
			return &over
		}
	}
	return nil
}

// look finds the record that the other parts of rotate_all.yml go by. A run that only repairs has none.
func look(cluster Cluster, goal Goal) (round Round, err error) {
	j, err := newJob(cluster, goal)
	if err != nil {
		return round, err
	}
	s, verdict, err := j.decide()
	if round.Record = s.record; verdict.Done != "" && goal.Until != "finish" {
		round.Record = j.lastWhole()
	} else if s.record != nil && s.record.JoinSecrets == nil {
		// An earlier release began the job, and noted none.
		record := *s.record
		record.JoinSecrets, round.Record = j.joinSecrets(), &record
	}
	return round, err
}

// begin records what is to be replaced.
func (j job) begin(s standing) (*Rotation, error) {
	// What an ordinary run could not repair stands in the way too, but for an expired CA that only a rotation can replace.
	ordinary, err := Next(j.Cluster)
	if err != nil {
		return nil, err
	}
	record := &Rotation{Began: j.now.Truncate(time.Second), CAs: map[CA]pki.Certs{}}
	if j.goal.IsWhole() {
		// The other parts know the job by its draft's time.
		draft := cmp.Or(j.goal.Record, record)
		record.By, record.Began, record.Etcd, record.JoinSecrets = jobs.Whole, draft.Began, draft.Etcd, j.joinSecrets()
	}
	wanted := func(target string) bool { return len(j.goal.Targets) == 0 || slices.Contains(j.goal.Targets, target) }
	for ca, authority := range ordinary.Authorities {
		if authority.Disputed || !pki.ValidAt(authority.Cert, j.now) && authority.Holder != "" {
			return nil, ordinary.Undone
		}
		if wanted(TargetOf(ca)) {
			record.CAs[ca] = s.inUse(ca)
		}
	}
	if ordinary.Undone != nil && ordinary.Undone.Code == finding.CARetired {
		return nil, ordinary.Undone
	}
	if wanted(accountTarget) {
		if record.AccountKey, err = j.accountKey(); err != nil {
			return nil, err
		}
	}
	if len(targetsOf(record)) == 0 {
		return nil, finding.Refuse(finding.BadInventory, "rotate_etcd_ca.yml replaces the CA of an etcd that kubeadm does not run",
			"this cluster has nothing that kube_certs_rotate names: %s", strings.Join(j.goal.Targets, ", "))
	}
	return record, nil
}

func (j job) accountKey() (pki.KeyID, error) {
	first := j.controlPlanes[0].Observed.material(AccountKeyFile).Key
	for _, node := range j.controlPlanes {
		if key := node.Observed.material(AccountKeyFile).Key; key == "" || key != first ||
			!slices.Contains(node.Observed.material(AccountPublicFile).Public, key) {
			return "", finding.Refuse(finding.CADisagreed,
				"copy sa.key and sa.pub from a control plane that works, or leave sa out of kube_certs_rotate",
				"refusing to replace the service account key: %s on %s is missing, is not in sa.pub, or differs from the one on %s",
				node.path(AccountKeyFile), node.Name(), j.controlPlanes[0].Name())
		}
	}
	return first, nil
}

func (j job) resume(s standing) (Round, error) {
	r := rotation{job: j, standing: s, back: j.goal.Until == "rollback"}
	r.moves, r.account.from, r.account.to = s.moves(r.back), s.record.AccountKey, s.nextAccount
	if r.back {
		r.account.from, r.account.to = r.account.to, r.account.from
	} else if s.retiring() && r.account.from != "" && (r.account.to == "" || s.ledger.RetiresKey(r.account.to)) {
		r.account.to = s.accountInUse()
	}
	if err := cmp.Or(r.checkTargets(), r.checkKeyless(), r.checkTheirFiles(), r.checkKeys(), r.checkCross(), r.checkFleet()); err != nil {
		return Round{}, err
	}
	if r.goal.Part == jobs.Open && !r.goal.Rehearsing {
		r.goal.Until = "stage"
	}
	round, err := r.next()
	round.Rotating = true
	return round, err
}

func (s standing) accountInUse() pki.KeyID {
	for _, node := range s.controlPlanes {
		if key := node.Observed.material(AccountKeyFile).Key; key != "" && !s.ledger.RetiresKey(key) {
			return key
		}
	}
	return ""
}

// settle finishes what a closed rotation has left: the cross-signed CA, and hosts that are back from before it.
func (j job) settle(s standing, why string) (Round, error) {
	r := rotation{job: j, standing: s, moves: map[CA]move{}, back: j.goal.Until == "rollback"}
	for _, node := range j.Nodes {
		for _, ca := range CAs {
			if slices.ContainsFunc(node.Observed.allCopies(ca), s.ledger.Retires) && len(s.inUse(ca)) > 0 {
				r.moves[ca] = move{to: s.inUse(ca)}
			}
		}
		if slices.ContainsFunc(slices.Concat(node.Observed.material(AccountPublicFile).Public, node.Observed.tokenKeys()), s.ledger.RetiresKey) {
			r.account.to = s.accountInUse()
		}
	}
	if j.goal.Part == jobs.Open {
		return r.revokeOnDisk()
	}
	round := Round{}
	if j.goal.Until != "finish" {
		r.goal.Until = "" // There is no phase to stop after.
	}
	if len(s.ledger) > 0 {
		var err error
		if round, err = r.next(); err != nil {
			return round, err
		}
	}
	if !round.Pending {
		round = r.outcome(why)
	}
	return round, nil
}

// revokeOnDisk comes before a restored control plane gets its way into etcd back. Its programs can be restarted only after that.
func (r rotation) revokeOnDisk() (Round, error) {
	if len(r.moves) == 0 && r.account.to == "" {
		return Round{}, nil
	}
	round, err := r.revoke()
	round.Pending, round.Turns, round.Waves, round.WaveCount, round.Checks = len(round.Work) > 0, nil, nil, 0, nil
	return round, err
}

// checkTargets refuses to take an open rotation for one of other CAs.
func (r rotation) checkTargets() error {
	open, asked := targetsOf(r.standing.record), r.goal.Targets
	differs := func(ca CA) bool {
		return len(r.standing.inUse(ca))+len(r.standing.record.CAs[ca]) > 0 &&
			slices.Contains(asked, TargetOf(ca)) != slices.Contains(open, TargetOf(ca))
	}
	if len(asked) == 0 || !slices.ContainsFunc(CAs, differs) && slices.Contains(asked, accountTarget) == slices.Contains(open, accountTarget) {
		return nil
	}
	return finding.Refuse(finding.RotationOpen, "finish it or roll it back, with rotate_kube_ca.yml and kube_certs_rotate unset",
		"a rotation of %s is under way, and this run asks for %s", strings.Join(open, ", "), strings.Join(asked, ", "))
}

// checkKeys refuses a way on which nothing could sign. Going back needs a key only for the leaves that have moved.
func (r rotation) checkKeys() error {
	hint := "restore it on one control plane, or set kube_certs_rotate_until=rollback"
	if r.back {
		hint = "restore it on one control plane, or finish the rotation"
	}
	for _, ca := range r.rotated() {
		m := r.moves[ca]
		canSign := r.holderOf(m.to.Key()).Observed != nil || r.Signer.signsLeavesOf(ca, m.to.Leaf())
		if len(m.to) > 0 && !canSign && (!r.back || r.standing.signedAny(m.from.Leaf())) {
			return finding.Refuse(finding.CAKeyLost, hint, "no control plane has the key of the %s that this run moves to", TargetOf(ca))
		}
		if len(m.to) == 0 && r.standing.retiring() {
			return finding.Refuse(finding.CAKeyLost, "restore "+CertFile(NextOf(ca))+" and its key on one control plane",
				"the old %s is retired, and no control plane has the new one", TargetOf(ca))
		}
	}
	if r.account.to != "" && r.holderOf(r.account.to).Observed == nil {
		return finding.Refuse(finding.CAKeyLost, hint, "no control plane has the service account key that this run moves to")
	}
	return nil
}

func (r rotation) checkCross() error {
	why := r.whyNoCross()
	if why == "" || r.back || r.standing.retiring() || r.goal.Regardless && r.outageAllowed() {
		return nil
	}
	return finding.Refuse(finding.OutageNeeded,
		"leave ca out of kube_certs_rotate, or set kube_certs_allow_outage=true and kube_certs_rotate_now=true and restart every pod afterwards",
		"the cluster's CA cannot vouch for its successor, because %s. Replacing it stops every client until that has the new one", why)
}

func (j job) outageAllowed() bool {
	return !slices.ContainsFunc(j.controlPlanes, func(n Node) bool { return !n.Variables.AllowOutage })
}

// checkFleet refuses, before the first write, a cluster that could not prove the phases or has a part that would be left out.
func (r rotation) checkFleet() error {
	current := r.standing.inUse(ClusterCA).Leaf()
	if r.goal.Rehearsing || slices.ContainsFunc(r.controlPlanes, r.standing.takesPart) || !pki.ValidAt(current, r.now) {
		return nil
	}
	if err := cmp.Or(r.checkServers(), r.checkAccepted()); err != nil {
		return err
	}
	for _, name := range r.strangers() {
		if r.objects().Nodes[name] {
			return finding.Refuse(finding.HostAbsent, "add it to the inventory, or run: kubectl delete node "+name,
				"refusing to begin: the control plane %s is not in the inventory", name)
		}
	}
	return nil
}
