package plan

import (
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/encryption"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// The files for encryption at rest, in the certificate directory. The first is Kubespray's; the API server's flag may name another.
const (
	EncryptionFile       = "secrets_encryption.yaml"
	KeyringFile          = "encryption-keys.txt"
	EncryptionRecordFile = "encryption.json"
)

// EncryptionHint is the way out for a file that an API server must not load.
const EncryptionHint = "put back the file that the API servers have loaded, or run rotate_encryption_key.yml, which mends it on its way"

// Encryption is what a control plane shows of encryption at rest. It holds no secret.
type Encryption struct {
	Path string
	// Shape is nil for a file that is missing or damaged.
	Shape encryption.Shape `json:",omitempty"`
	// Named is set where the API server is started with the file, and Unloaded where it runs with something else, or may.
	Named, Unloaded bool `json:",omitempty"`
	// Secrets are those in the file and in the keyring.
	Secrets []pki.KeyID    `json:",omitempty"`
	Job     *EncryptionJob `json:",omitempty"`
	Stored  *StoredValues  `json:",omitempty"`
}

// StoredValues is what etcd holds. An ordinary run reads it only where the file is Unloaded.
type StoredValues struct {
	Problem  string               `json:",omitempty"`
	Holdings []encryption.Holding `json:",omitempty"`
	// Servers are the addresses of the API servers that are at work.
	Servers []string `json:",omitempty"`
}

func (e *Encryption) holdings() []encryption.Holding {
	if e.Stored == nil {
		return nil
	}
	return e.Stored.Holdings
}

func (e *Encryption) inJob() bool { return e.Job != nil && e.Job.Ended.IsZero() }

// isJobs reports a file that an open job has written, and seen to be safe to load.
func (e *Encryption) isJobs() bool { return e.inJob() && e.Shape.Equal(e.Job.shape(e.Job.Rung)) }

func describeHolding(h encryption.Holding) string {
	return fmt.Sprintf("%d of %s under %s, such as %s", h.Count, h.Resource, h.Key, h.Example)
}

// Unreadable finds stored values that the file does not open.
func (e *Encryption) Unreadable() []finding.Finding {
	for _, h := range e.holdings() {
		if e.Shape != nil && !e.Shape.Opens(h) {
			return finding.One(finding.EncryptionUnreadable, e.Path, "it does not open what etcd holds: %s", describeHolding(h))
		}
	}
	return nil
}

// Hazards say why a working API server must not be restarted into the file. Alone is set where no other has to read what it writes.
func (e *Encryption) Hazards(alone bool) []finding.Finding {
	if e == nil || !e.Unloaded || e.Shape == nil || e.Stored == nil {
		return nil
	}
	if faults := e.Unreadable(); faults != nil || e.isJobs() {
		return faults
	}
	changed := func(why string, args ...any) []finding.Finding {
		return finding.One(finding.EncryptionNotLoaded, e.Path, "it is not what the API server has loaded, and "+why, args...)
	}
	switch {
	case e.Stored.Problem != "":
		return changed("etcd cannot be read to compare: %s", e.Stored.Problem)
	case e.inJob():
		return changed("not what the open rotation of its key has written")
	case alone:
		return nil
	}
	// The other API servers work, so they have every key that something is stored under. Nothing shows that they have another.
	for _, h := range e.holdings() {
		isWritten := func(other encryption.Holding) bool { return other.Resource == h.Resource && e.Shape.Writes(other) }
		if writer := e.Shape.KeysOf(h.Resource)[0]; writer != encryption.Plain && !slices.ContainsFunc(e.holdings(), isWritten) {
			return changed("would write %s under %s, which the others may not have", h.Resource, writer)
		}
	}
	return nil
}

// checkEncryption reports whether the API server must be left as it runs.
func (c *hostCheck) checkEncryption() (holdsBack bool) {
	e := c.host.Encryption
	if e == nil || !c.want.ControlPlane {
		return false
	}
	faults, differs := e.Hazards(len(c.want.encrypting) == 1), c.want.differentEncryption(e)
	if e.Unloaded && faults == nil {
		faults = differs
	}
	if server := c.host.Components[APIServer]; faults != nil && (server.Fault == "" || e.Unreadable() != nil) {
		faults[0].Message += ", so " + APIServer + " is not restarted"
		c.Blocked = append(c.Blocked, Blocked{Finding: faults[0], Cause: faults[0].Code})
		c.warn(rules.Filter(differs, func(f finding.Finding) bool { return f.Code != faults[0].Code })...)
		return true
	}
	c.warn(slices.Concat(differs, e.Unreadable(), e.remarks())...)
	return false
}

func (e *Encryption) remarks() []finding.Finding {
	switch {
	case e.inJob():
		return finding.One(finding.EncryptionOpen, e.Path, "a rotation of its key began on %s", e.Job.Began.Format(time.DateOnly))
	case e.Shape == nil:
		return nil
	case e.Unloaded:
		return finding.One(finding.EncryptionNotLoaded, e.Path, "it is not what the API server has loaded")
	case e.Stored != nil && e.Stored.Problem != "":
		return finding.One(finding.DriftUnknown, e.Path, "etcd cannot be read to compare it: %s", e.Stored.Problem)
	}
	for _, h := range e.holdings() {
		if e.Shape.Opens(h) && !e.Shape.Writes(h) {
			return finding.One(finding.EncryptionStale, e.Path, "etcd holds what its first key did not write: %s", describeHolding(h))
		}
	}
	return nil
}

// differentEncryption compares a control plane with the others. In a job they differ for a moment.
func (f *fleet) differentEncryption(own *Encryption) []finding.Finding {
	var others []string
	for _, node := range f.encrypting {
		theirs := node.Observed.Encryption
		if theirs == nil {
			theirs = &Encryption{}
		}
		if own.Named && own.Shape != nil && !own.isJobs() && (!theirs.Named || theirs.Shape != nil && !theirs.Shape.Equal(own.Shape)) {
			others = append(others, node.Name())
		}
	}
	if others == nil {
		return nil
	}
	return finding.One(finding.EncryptionDiffers, own.Path, "its keys or resources are not those in use on %s", finding.Some(others))
}

// hasAPIServer is false for a control plane that has yet to join.
func (n Node) hasAPIServer() bool {
	if n.Observed == nil || !n.isControlPlane() {
		return false
	}
	_, has := n.Observed.Components[APIServer]
	return has
}
