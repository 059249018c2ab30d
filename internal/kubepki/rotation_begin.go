package kubepki

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// rotate begins a rotation, goes on with the open one, or sees that the last one is still complete.
func (j job) rotate() (Round, error) {
	s := readStanding(j.Nodes)
	if len(s.inUse(ClusterCA)) == 0 && s.record == nil {
		return Round{}, finding.Refuse(finding.CARetired, "bring back a control plane that has the new CA, or remove "+LedgerFile+" from all",
			"every control plane has a CA that a rotation has retired")
	}
	if s.record != nil {
		return j.resume(s)
	}
	if current := s.inUse(ClusterCA).Leaf(); !j.goal.From.Names(current) && !s.ledger.RetiresThumbprint(j.goal.From) {
		return Round{}, finding.Refuse(finding.CADiffers, "take the fingerprint again; a renewal of the CA changes it",
			"kube_certs_rotate_from names neither the CA in use, %s, nor one that a rotation has retired", pki.Fingerprint(current))
	}
	if why := j.whyNotBegin(s); why != "" {
		return j.settle(s, why)
	}
	record, err := j.begin(s)
	if err != nil {
		return Round{}, err
	}
	s.record = record
	round, err := j.resume(s)
	round.Warnings = append(round.Warnings, j.Signer.rootWarnings()...)
	return round, err
}

func (j job) whyNotBegin(s standing) string {
	switch {
	case len(j.goal.Previous) > 0 && j.goal.Until == "rollback":
		return "The rotation has been rolled back"
	case len(j.goal.Previous) > 0:
		return "The rotation is over"
	case j.goal.Until == "rollback", j.goal.Until == "finish":
		return "No rotation is under way"
	case !j.goal.From.Names(s.inUse(ClusterCA).Leaf()):
		return "No rotation begins, since the CA of kube_certs_rotate_from is retired already"
	default:
		return ""
	}
}

// begin records what is to be replaced.
func (j job) begin(s standing) (*Rotation, error) {
	// What an ordinary run could not repair stands in the way too, but for an expired CA that only a rotation can replace.
	ordinary, err := Next(j.Cluster)
	if err != nil {
		return nil, err
	}
	record := &Rotation{Began: j.now.Truncate(time.Second), CAs: map[CA]pki.Certs{}}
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
	if len(record.targets()) == 0 {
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
	if err := cmp.Or(r.checkGoal(), r.checkKeyless(), r.checkTheirFiles(), r.checkKeys(), r.checkCross(), r.checkFleet()); err != nil {
		return Round{}, err
	}
	round, err := r.next()
	round.Began = s.record.Began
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
	round.Began = s.inUse(ClusterCA).Leaf().NotBefore.Add(pki.Backdate)
	return round, nil
}

// checkGoal refuses to take an open rotation for another than the operator asked for.
func (r rotation) checkGoal() error {
	open := r.standing.record.targets()
	old := cmp.Or(r.standing.record.CAs[ClusterCA].Leaf(), r.standing.inUse(ClusterCA).Leaf())
	differs := func(ca CA) bool {
		return len(r.standing.inUse(ca))+len(r.standing.record.CAs[ca]) > 0 &&
			slices.Contains(r.goal.Targets, TargetOf(ca)) != slices.Contains(open, TargetOf(ca))
	}
	switch {
	case r.back && r.standing.retiring():
		return finding.Refuse(finding.RollbackTooLate, "finish this rotation, then rotate again",
			"the phase retire has begun, so there is no way back")
	case !r.back && r.standing.abandoned():
		return finding.Refuse(finding.RotationOpen, "run again with kube_certs_rotate_until=rollback",
			"a rollback is under way, and cannot be turned round")
	case !r.goal.From.Names(old):
		return finding.Refuse(finding.CADiffers, "correct or unset kube_certs_rotate_from",
			"a rotation is under way from another CA, %s", pki.Fingerprint(old))
	case len(r.goal.Targets) > 0 && (slices.ContainsFunc(CAs, differs) ||
		slices.Contains(r.goal.Targets, accountTarget) != slices.Contains(open, accountTarget)):
		return finding.Refuse(finding.RotationOpen, "finish it or roll it back, with rotate_kube_ca.yml and kube_certs_rotate unset",
			"a rotation of %s is under way, and this run asks for %s", strings.Join(open, ", "), strings.Join(r.goal.Targets, ", "))
	default:
		return nil
	}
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
	objects := r.objects()
	if objects.Problem != "" {
		return finding.Refuse(finding.CannotProbe, "see that admin.conf may read them",
			"refusing to begin: cannot read the cluster's objects: %s", objects.Problem)
	}
	for _, name := range r.strangers() {
		if objects.Nodes[name] {
			return finding.Refuse(finding.HostAbsent, "add it to the inventory, or run: kubectl delete node "+name,
				"refusing to begin: the control plane %s is not in the inventory", name)
		}
	}
	return nil
}
