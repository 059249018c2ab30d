package plan

import (
	"maps"
	"slices"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/rules"
)

// What lets a node join outlives a CA: a bootstrap token buys a login from whichever CA signs, and with kubeadm's
// certificate key it opens the CAs' keys, which every run of Kubespray uploads. So rotate_all.yml ends these too.

// closeDoors deletes the bootstrap tokens and the uploaded keys, before the new CA signs and again while the job is open.
// After its end, only an etcd that was restored has any from before.
func (r rotation) closeDoors() (Round, error) {
	records, created := r.wholeRecords(), r.objects().JoinSecrets
	isOld := func(id string) bool {
		return slices.ContainsFunc(records, func(record *Rotation) bool { return created[id].Before(record.Began) })
	}
	isOpen := r.standing.record != nil && r.standing.record.By == jobs.Whole
	var changes []Change
	for _, id := range slices.Sorted(maps.Keys(created)) {
		if !r.back && (isOpen || isOld(id)) {
			reasons := finding.One(finding.Rotated, id, "a copy of it would get in under the new CA")
			changes = append(changes, Change{Does: DeleteSecret, Path: id, Before: "a way to join\n", Reasons: reasons})
		}
	}
	return r.round(stance{
		phase: "retire", does: "delete the bootstrap tokens, and the keys that kubeadm has uploaded", extent: filesAlone,
		beside: throughTheAPI(changes),
	})
}

func (d dependent) isToken() bool { return d.token != "" }

// renewsTokens is set where the operator has asked both to end every copy and to have the pods moved.
func (r rotation) renewsTokens() bool { return r.goal.IsWhole() && r.restartsPods() }

// renewTokenSecrets has Kubernetes sign the legacy tokens again, before their pods are evicted.
// That ends the old ones at once, so it waits while anything else would stop the run.
func (r rotation) renewTokenSecrets(all dependents) (Round, error) {
	stops := slices.ContainsFunc(all, func(d dependent) bool { return !d.isToken() && !d.isEvictable() })
	if !r.renewsTokens() || stops && !r.goal.Regardless && !r.goal.Rehearsing {
		return Round{}, nil
	}
	var changes []Change
	var names []string
	for _, d := range rules.Filter(all, dependent.isToken) {
		reasons := finding.One(finding.Rotated, d.token, "its token is from the key that is given up")
		changes = append(changes, Change{Does: RenewToken, Path: d.token, Before: "an old token\n", Reasons: reasons})
		names = append(names, d.token)
	}
	round, err := r.round(stance{
		phase: "reissue", does: "have the token Secrets made anew", extent: filesAlone, beside: throughTheAPI(changes),
	})
	round.Warnings = append(round.Warnings, "hand the new tokens in these Secrets to their users outside the cluster: "+finding.Some(names))
	return round, err
}

// throughTheAPI gives the changes to the control plane that has read the objects.
func throughTheAPI(changes []Change) func(Node) []Change {
	return func(node Node) []Change {
		if node.Observed.Use.Objects == nil || !node.isControlPlane() {
			return nil
		}
		return changes
	}
}

// wholeRecords are those of rotate_all.yml that the control planes have. A restored one may have an earlier job's.
func (c Cluster) wholeRecords() []*Rotation {
	var records []*Rotation
	for _, node := range rules.Filter(c.Nodes, Node.hasControlPlane) {
		for _, file := range []string{RotationFile, WholeFile} {
			if record := node.Observed.material(file).Rotation; record != nil && record.By == jobs.Whole {
				records = append(records, record)
			}
		}
	}
	return records
}

// SpentSecrets has the digest of each certificate key and fixed token that this rotate_all.yml or an earlier one retires.
func (c Cluster) SpentSecrets(goal Goal) []string {
	var digests []string
	for _, record := range append(c.wholeRecords(), goal.Record) {
		if record != nil {
			digests = append(digests, record.JoinSecrets...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(digests)))
}

// joinSecrets are for the record of a job that begins. Whoever has left may have seen the inventory's, as well as the hosts'.
func (j job) joinSecrets() []string {
	digests := slices.Concat(j.SpentSecrets(j.goal), j.goal.JoinSecrets)
	for _, node := range j.controlPlanes {
		digests = append(digests, node.Observed.Use.JoinSecrets...)
	}
	return slices.Compact(slices.Sorted(slices.Values(digests)))
}

func (o Objects) withoutSecret(id string) *Objects {
	o.JoinSecrets, o.Secrets = maps.Clone(o.JoinSecrets), maps.Clone(o.Secrets)
	delete(o.Secrets, id)
	delete(o.JoinSecrets, id)
	return &o
}
