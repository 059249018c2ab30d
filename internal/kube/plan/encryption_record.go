package plan

import (
	"encoding/json"
	"slices"
	"time"

	"clustercerts/internal/encryption"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
)

// EncryptionJob is the record of a rotation of the key for encryption at rest. It stays when the job has ended.
// Unlike a CA's it says how far the job has come, because Kubespray overwrites the one file that would show it.
type EncryptionJob struct {
	// Number counts the jobs, so that a control plane from a backup cannot bring an old one back.
	Number int       `json:"number"`
	Began  time.Time `json:"began"`
	Ended  time.Time `json:"ended,omitzero"`
	// Whole is when the rotate_all.yml began that this is a part of.
	Whole     time.Time        `json:"whole,omitzero"`
	From      encryption.Shape `json:"from"`
	To        encryption.Key   `json:"to"`
	Resources []string         `json:"resources"`
	// Rung is the file that the hosts are to have. Every API server had loaded the one before. A rollback goes Back down.
	Rung int  `json:"rung"`
	Back bool `json:"back,omitempty"`
}

// The rungs. An API server on one of them reads whatever one on the next writes, and the other way round.
const (
	rungStaged  = iota // old
	rungTrust          // old, new
	rungSwitch         // new, old
	rungRetire         // new; after a passing name: passing, final
	rungRename         // final, passing
	rungRenamed        // final
)

// IsWhole is false for a record that no job has written.
func (j EncryptionJob) IsWhole() bool {
	return j.Number > 0 && j.To.ID != "" && len(j.Resources) > 0 && j.Rung >= rungStaged && j.Rung <= rungRenamed &&
		!slices.ContainsFunc(j.From, func(group encryption.Group) bool { return len(group.Keys) == 0 })
}

// phase names the work of getting every API server onto the rung.
func (j EncryptionJob) phase() string {
	if j.Back {
		return "rollback"
	}
	return []string{"stage", "trust", "switch", "retire", "rename", "finish"}[j.Rung]
}

// passing is the new key while the old one is in the file. Only secretbox can tell two keys of one name apart.
func (j EncryptionJob) passing() encryption.Key {
	key := j.To
	isNamesake := func(old encryption.Key) bool { return old.Provider == key.Provider && old.Name == key.Name }
	if key.Provider != encryption.Secretbox && slices.ContainsFunc(j.From.Keys(), isNamesake) {
		key.Name += "-" + key.Short()
	}
	return key
}

func (j EncryptionJob) isLast() bool {
	if j.Back {
		return j.Rung == rungStaged
	}
	return j.Rung == rungRenamed || j.Rung == rungRetire && j.passing() == j.To
}

func (j EncryptionJob) next() EncryptionJob {
	switch {
	case j.isLast():
	case j.Back:
		j.Rung--
	default:
		j.Rung++
	}
	return j
}

// progress grows with every change of the record, so that the hosts' newest can be found.
func (j EncryptionJob) progress() []int {
	switch {
	case !j.Ended.IsZero():
		return []int{j.Number, 2}
	case j.Back:
		return []int{j.Number, 1, -j.Rung}
	default:
		return []int{j.Number, 0, j.Rung}
	}
}

// shape is the file of a rung. It covers what the old file did and what the inventory asks, so that nothing is ever decrypted.
func (j EncryptionJob) shape(rung int) encryption.Shape {
	shape := slices.Clone(j.From)
	if rung == rungStaged {
		return shape
	}
	if added := slices.DeleteFunc(slices.Clone(j.Resources), shape.Covers); len(added) > 0 {
		shape = append(shape, encryption.Group{Resources: added, Keys: []encryption.Key{encryption.Plain}})
	}
	isKubesprays := rung >= rungRetire
	for i, group := range shape {
		isExempt := slices.Equal(group.Keys, []encryption.Key{encryption.Plain}) && !slices.ContainsFunc(j.Resources, group.Covers)
		if !isExempt {
			shape[i].Keys = j.keys(rung, group.Keys)
		}
		isKubesprays = isKubesprays && !isExempt &&
			!slices.ContainsFunc(group.Resources, func(resource string) bool { return !encryption.Covers(j.Resources, resource) })
	}
	if isKubesprays {
		return encryption.Shape{{Resources: j.Resources, Keys: shape[0].Keys}}
	}
	return shape
}

func (j EncryptionJob) keys(rung int, old []encryption.Key) []encryption.Key {
	switch rung {
	case rungTrust:
		return encryption.Joined(old, j.passing())
	case rungSwitch:
		return encryption.Joined([]encryption.Key{j.passing()}, old...)
	case rungRetire:
		return encryption.Joined(nil, j.passing(), j.To, encryption.Plain)
	case rungRename:
		return encryption.Joined(nil, j.To, j.passing(), encryption.Plain)
	default:
		return encryption.Joined(nil, j.To, encryption.Plain)
	}
}

// EncryptionChange is the detail of a change for encryption at rest. A host does its parts in this order.
type EncryptionChange struct {
	// File is the API server's. Saw is what the plan saw of it and of the record.
	File string
	Saw  jobs.Precondition
	// Needs are secrets that the control plane From seals for this one.
	Needs []pki.KeyID `json:",omitempty"`
	From  string      `json:",omitempty"`
	// Job is the record to store. If its new key has no ID, the host makes one.
	Job   *EncryptionJob   `json:",omitempty"`
	Shape encryption.Shape `json:",omitempty"`
}

// Precondition changes with the file and with the record.
func (e *Encryption) Precondition() jobs.Precondition {
	text, _ := json.Marshal([]any{e.Shape, e.Job})
	return jobs.Holding(string(text))
}
