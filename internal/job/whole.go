package job

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Record says what began a rotation, when, and what it is to retire. How far it has come is read from the other files.
// The control planes keep it.
type Record struct {
	// By is Whole, or "" for a rotation of Kubernetes' CAs alone.
	By    string    `json:"by,omitempty"`
	Began time.Time `json:"began"`
	// CAs has each old CA of Kubernetes, followed by its issuers.
	CAs        map[rules.CA]pki.Certs `json:"cas,omitempty"`
	AccountKey pki.KeyID              `json:"sa,omitempty"`
	// Etcd is the old CA of an etcd that kubeadm does not run.
	Etcd pki.Certs `json:"etcd,omitempty"`
	// JoinSecrets has the Digest of each certificate key and fixed token of kubeadm's that is to go.
	JoinSecrets []string `json:"join_secrets,omitempty"`
	// Over is never stored. It tells the other parts that the job had ended before this run.
	Over bool `json:"over,omitempty"`
}

// Digest stands for a secret, in either letter case.
func Digest(secret string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ToLower(secret))))
}

// Whole is the job that replaces the CAs of both halves.
const Whole = "rotate_all.yml"

// Part is one half's turn in that job. Each hands the Record on to the next.
type Part string

// The parts, in their order.
const (
	// Look writes nothing. Kubernetes' half finds the job's record or drafts one; etcd's adds its CA, and rehearses.
	Look Part = "look"
	// Open is Kubernetes': it rehearses, and stores the record with the new keys.
	Open Part = "open"
	// Replace is etcd's rotation, and then the rest of Kubernetes'.
	Replace Part = "replace"
	// Close is etcd's: its members note what Kubernetes has retired, in case every control plane is restored.
	Close Part = "close"
)

// IsWhole reports a part of rotate_all.yml.
func (g Goal) IsWhole() bool { return g.Part != "" }

// OnlyLooks reports a part that hands out no work. In check mode, Replace predicts all of it.
func (g Goal) OnlyLooks() bool { return g.Part == Look || g.DryRun && g.IsWhole() && g.Part != Replace }
