package plan

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/encryption"
	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// rekey moves a cluster to a new key for encryption at rest. Every control plane has answered, and encrypts.
type rekey struct {
	goal    Goal
	now     time.Time
	servers []Node
	// reader is a control plane that can open every value in etcd.
	reader Node
	stored []encryption.Holding
	record EncryptionJob
}

// next reads like the runbook, and is gone through once for each rung.
func (k rekey) next() (Round, error) {
	return firstPending(k.load, k.rewrite, k.stop, k.climb, k.close)
}

// load gets every API server onto the record's rung. It is also what mends a file that Kubespray has overwritten.
func (k rekey) load() (Round, error) {
	// Values may be back from a snapshot, or have been written by a server that had such a file.
	want := k.record.shape(k.record.Rung).With(k.stored)
	round := k.newRound(k.record.phase(), k.record.purpose())
	for _, node := range k.servers {
		if err := k.bring(&round, node, want); err != nil {
			return round, err
		}
	}
	if len(round.Turns) == 0 {
		return round, nil
	}
	return round, k.goal.CheckMayRestart(len(k.servers), k.servers[0].Variables.AllowOutage)
}

// bring has the node's API server work with the file.
func (k rekey) bring(round *Round, node Node, want encryption.Shape) error {
	e, server := node.Observed.Encryption, node.Observed.Components[APIServer]
	if isDown := server.PID == 0 || server.Fault != ""; isDown || e.Unloaded || !e.Shape.Equal(want) {
		round.Pending, round.Hosts[node.Name()] = true, Verdict{Restarts: []Restart{{
			Component: APIServer, Files: []string{e.Path}, Replaces: server.PID, Recover: isDown,
			Reasons: finding.One(finding.Rotated, e.Path, "it has to load the file of this phase"),
		}}}
		at := len(round.Turns)
		if isDown {
			at = 0 // The others' restarts need it back.
		}
		round.Turns = slices.Insert(round.Turns, at, Turn{Host: node.Name(), Component: APIServer})
	}
	return k.give(round, node, want)
}

func (j EncryptionJob) purpose() string {
	if j.Back {
		return "the API servers go back to the old key, one at a time"
	}
	return []string{
		"every control plane gets the new key", "each API server in turn learns to read with the new key",
		"each API server in turn begins to write with the new key", "each API server in turn drops the old key",
		"each API server in turn begins to write under Kubespray's name for the key", "each API server in turn drops the passing name",
	}[j.Rung]
}

// give has the node store the record and, unless that is nil, the file.
func (k rekey) give(round *Round, node Node, want encryption.Shape) error {
	e := node.Observed.Encryption
	change := EncryptionChange{Job: &k.record}
	if want != nil && !want.Equal(e.Shape) {
		change.Shape = want
	}
	if want != nil {
		keys := append(slices.Concat(want.Keys(), k.record.From.Keys()), k.record.To)
		if err := change.findSecrets(e, keys, rules.Filter(k.servers, Node.encrypts)); err != nil {
			return err
		}
	}
	if change.Shape != nil || change.Needs != nil || e.Job == nil || !slices.Equal(e.Job.progress(), k.record.progress()) {
		round.addEncryption(node, SetEncryption, change)
	}
	return nil
}

// findSecrets asks for the keys that the host lacks. A key that is on no host matters only if the file is to have it.
func (c *EncryptionChange) findSecrets(e *Encryption, keys []encryption.Key, holders []Node) error {
	for _, holder := range holders {
		var has []pki.KeyID
		for _, key := range encryption.Joined(nil, keys...) {
			if !slices.Contains(e.Secrets, key.ID) && slices.Contains(holder.Observed.Encryption.Secrets, key.ID) {
				has = append(has, key.ID)
			}
		}
		if len(has) > len(c.Needs) {
			c.Needs, c.From = has, holder.Name()
		}
	}
	for _, key := range c.Shape.Keys() {
		if key != encryption.Plain && !slices.Contains(e.Secrets, key.ID) && !slices.Contains(c.Needs, key.ID) {
			return finding.Refuse(finding.EncryptionUnreadable, keyringHint, "refusing to write %s: no control plane has %s", e.Path, key)
		}
	}
	return nil
}

// rewrite has the API servers store anew what the next rung would not read, or what the new key has not written.
func (k rekey) rewrite() (Round, error) {
	now, next := k.record.shape(k.record.Rung), k.record.shape(k.record.next().Rung)
	count, writesNew := 0, !k.record.Back && k.record.Rung >= rungSwitch
	for _, h := range k.stored {
		if !now.Writes(h) && (writesNew || k.record.Back && !next.Opens(h)) {
			count += h.Count
		}
	}
	if count == 0 || k.goal.Until == "switch" && k.record.Rung == rungSwitch {
		return Round{}, nil
	}
	round := k.newRound("rewrite", fmt.Sprintf("the API stores %d objects anew, under the key that writes now", count))
	round.addEncryption(k.reader, RewriteValues, EncryptionChange{})
	return round, nil
}

func (k rekey) stop() (Round, error) {
	last, stops := map[string]int{"stage": rungStaged, "trust": rungTrust, "switch": rungSwitch, "rewrite": rungSwitch,
		"reissue": rungSwitch}[k.goal.Until]
	if !stops || k.record.Rung < last {
		return Round{}, nil
	}
	return conclude("The phase " + k.goal.Until + " is complete. A run without kube_certs_rotate_until goes on from here.")
}

func (k rekey) climb() (Round, error) {
	if k.record.isLast() {
		return Round{}, nil
	}
	k.record = k.record.next()
	return k.load()
}

// close stores the end only once a new snapshot has shown that nothing is left under an old key.
func (k rekey) close() (Round, error) {
	k.record.Ended = k.now.Truncate(time.Second)
	if k.record.Back {
		return k.spreadEnd()
	}
	round := k.newRound("scrub", "etcd is compacted, and each member in turn defragmented and its snapshot searched for old values")
	round.addEncryption(k.reader, ScrubEtcd, EncryptionChange{})
	return round, k.give(&round, k.reader, nil)
}

func (k rekey) spreadEnd() (Round, error) {
	round := k.newRound("close", "the control planes note that the job is over")
	for _, node := range k.servers {
		if e := node.Observed.Encryption; e.inJob() && e.Job.Number == k.record.Number {
			_ = k.give(&round, node, nil) // With no file, it needs no key.
		}
	}
	return round, nil
}

func (k rekey) newRound(phase, purpose string) Round {
	return Round{
		stored: k.stored, Plan: Plan{Hosts: map[string]Verdict{}}, Work: map[string]Work{},
		Targets: k.servers, ControlPlanes: k.servers, now: k.now,
		Progress: jobs.Progress{Phase: phase, Rotating: true, Summary: []string{phase + ": " + purpose}},
	}
}

func (r *Round) addEncryption(node Node, does Action, detail EncryptionChange) {
	e := node.Observed.Encryption
	detail.File, detail.Saw = e.Path, e.Precondition()
	change := Change{Does: does, Path: string(does), Encryption: &detail, After: r.Summary[0] + "\n"}
	switch {
	case detail.Shape != nil:
		change.Path, change.Before, change.After = e.Path, describeShape(e.Shape), describeShape(detail.Shape)
	case does == SetEncryption:
		change.Path = node.path(EncryptionRecordFile)
	}
	change.Reasons = finding.One(finding.Rotated, change.Path, "%s", r.Summary[0])
	work := Work{Paths: node.Variables.Paths(), Now: r.now, Changes: append(r.Work[node.Name()].Changes, change)}
	r.Work[node.Name()], r.Pending = work, true
}

func describeShape(shape encryption.Shape) (text string) {
	for _, group := range shape {
		for _, key := range group.Keys {
			text += strings.Join(group.Resources, ", ") + ": " + key.String() + "\n"
		}
	}
	return text
}

// outcome says what the job has shown.
func (k rekey) outcome(why string) (Round, error) {
	count, shape := 0, k.reader.Observed.Encryption.Shape
	for _, h := range k.stored {
		if count += h.Count; k.record.Number == 0 || k.record.Back || h.Key != k.record.To && h.Key != encryption.Plain || !shape.Writes(h) {
			return conclude(why + ".")
		}
	}
	round, err := conclude(
		fmt.Sprintf("%s. All %d stored values open with %s, and a new snapshot held none under an old one.", why, count, k.record.To),
		"Older snapshots need the old keys, which root can read in "+k.reader.path(KeyringFile)+" on the control planes.",
		"Back that file up: the new key is nowhere else, and Kubespray's kube_encrypt_token.creds does not have it.")
	if round.Rekeyed = k.record.Ended; k.goal.Last() != "" {
		round.Rekeyed = k.now // The record's time is from before the scrub.
	}
	return round, err
}

func (n Node) encrypts() bool {
	return n.hasAPIServer() && n.Observed.Encryption != nil && n.Observed.Encryption.Named
}
