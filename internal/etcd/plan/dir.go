package plan

import (
	"crypto/x509"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Dir is what was observed of one host's etcd certificate directory.
type Dir struct {
	Dir      state.File
	CA, Next state.Pair
	Retiring state.CertFile
	Ledger   state.Ledger `json:",omitempty"`
	// Leaves are the host's own pairs, and those that its processes load under other names.
	Leaves map[Kind]state.Pair
	// Aliases are the node pairs of other control planes, by host. kubeadm's
	// configuration names one host's files, so every API server needs them all.
	Aliases map[string]state.Pair `json:",omitempty"`
	// Copies are other hosts' files that nothing here names. A link may still lead to one.
	Copies []Copy `json:",omitempty"`
	// Links are the symbolic links that point at another name in the directory.
	Links map[string]string `json:",omitempty"`
	// Leftovers are the names of temporary files and staged keys.
	Leftovers   []string     `json:",omitempty"`
	PluginLinks []PluginLink `json:",omitempty"`
	// TrustStore is Kubespray's copy of ca.pem among the operating system's CAs.
	TrustStore state.CertFile
	// Loose are the certificates from a CA of ca.pem that are under none of the names above.
	Loose []Loose `json:",omitempty"`
	// RequestKey is the key in RequestKeyFile, and KeyBackups names the CA keys that have backups.
	RequestKey pki.KeyID `json:",omitempty"`
	KeyBackups []string  `json:",omitempty"`
	// Misowned are those of Wanted.Owns that keep their owner out.
	Misowned []string `json:",omitempty"`
}

// Copy is another host's certificate, key or both.
type Copy struct {
	Host string
	// Files has the key first, so that an interrupted removal leaves no key that cannot be judged.
	Files  []string
	HasKey bool `json:",omitempty"`
	// Issuer is the key of the CA in ca.pem that signed it, if any did.
	Issuer pki.KeyID `json:",omitempty"`
}

// PluginLink is a network plugin's hard link to the file named Source.
type PluginLink struct {
	Path, Source string
	Current      bool
	// CommonName is that of the certificate that it leads to, if it is the plugin's own.
	CommonName string `json:",omitempty"`
}

// kinds lists the keys of Leaves, Kubespray's first.
func (d Dir) kinds() []Kind { return slices.Concat(Kinds, d.inUse()) }

func (d Dir) inUse() []Kind {
	var kinds []Kind
	for kind := range d.Leaves {
		if strings.Contains(string(kind), "/") {
			kinds = append(kinds, kind)
		}
	}
	slices.Sort(kinds)
	return kinds
}

// HoldsKey reports whether the CA's key is in the directory, under any name.
func (d Dir) HoldsKey(ca *x509.Certificate) bool {
	return d.CA.Key.ID.Fits(ca) || d.CA.Staged.Fits(ca) || d.Next.Key.ID.Fits(ca) || d.Next.Staged.Fits(ca)
}

// Wanted is what one host's directory should hold.
type Wanted struct {
	Host, Dir, Owner, Group string
	Key                     pki.KeySpec
	// Now is the cluster's time, so that a host with a wrong clock decides like the others.
	Now time.Time

	Leaves map[Kind]rules.Leaf `json:",omitempty"`
	// Issuers may have signed a leaf. The first signs new ones.
	Issuers pki.Certs `json:",omitempty"`
	// Force reissues every leaf with a new key. Rekey gives one to each leaf that changes issuer.
	Force, Rekey bool `json:",omitempty"`
	// Redate reissues every leaf under the key that it has.
	Redate bool `json:",omitempty"`
	// Rotating is set where this is a phase of a rotation.
	Rotating bool `json:",omitempty"`
	// Enforce reissues a leaf with another kind of key than Key, or a longer life than a new one gets.
	Enforce bool `json:",omitempty"`

	// Outside has the outside signer sign the leaves. With Hold they are only kept beside their keys, which Awaits leaves in place.
	Outside, Hold, Awaits bool `json:",omitempty"`
	// Keyless deletes the keys of retired CAs, with their backups.
	Keyless bool `json:",omitempty"`
	// Client is set where only that declared client's files are meant. Owns are the names that must be Owner's.
	Client Kind     `json:",omitempty"`
	Owns   []string `json:",omitempty"`

	// Trust must be in ca.pem and Distrust must not. Other CAs there are the operator's.
	Trust, Distrust pki.Certs `json:",omitempty"`
	// Fresh replaces a ca.pem that holds none of these CAs.
	Fresh pki.Certs `json:",omitempty"`
	// KeyOf is the CA whose key belongs in ca-key.pem.
	KeyOf pki.Certs `json:",omitempty"`
	// Next and Retiring stage a rotation, and NextKeyOf its key. Unstage ends one.
	Next, Retiring, NextKeyOf pki.Certs `json:",omitempty"`
	Unstage                   bool      `json:",omitempty"`
	// Ledger is what a member must remember.
	Ledger state.Ledger `json:",omitempty"`
	// SawCA and SawNext are what ca.pem and ca-next.pem held when this was planned.
	SawCA, SawNext job.Precondition `json:",omitempty"`
	// Sweep removes other hosts' certificates that are from none of the CAs that stay.
	Sweep bool `json:",omitempty"`
	// Proof is where to try each new certificate.
	Proof Proof `json:",omitempty"`

	ControlPlanes []string `json:",omitempty"`
	PluginDirs    []string `json:",omitempty"`
	// TakenKeys are the client keys of other control planes, with their owners.
	TakenKeys map[pki.KeyID]string `json:",omitempty"`
	// Referenced are files that a manifest or etcd's configuration names.
	Referenced []string `json:",omitempty"`
	// InUse are the pairs that a process loads under other names than Kubespray's.
	InUse []Kind `json:",omitempty"`
	// Shared are the files of another inventory name for the same machine.
	Shared []string `json:",omitempty"`
	// KeepsUsers leaves every subject as it is, since it is a user of etcd.
	KeepsUsers bool `json:",omitempty"`
	// Prune removes other hosts' files.
	Prune bool `json:",omitempty"`
	// Standalone is set for a task that has no order from a plan.
	Standalone bool `json:",omitempty"`
	// OnlyHardLinks leaves a network plugin's files alone unless they are seen to be links to this directory's.
	OnlyHardLinks bool `json:",omitempty"`
}

func (w Wanted) path(name string) string { return path.Join(w.Dir, name) }

// Action is one kind of step that changes a directory.
type Action int

// The actions. Each is safe to interrupt.
const (
	WriteCerts      Action = iota + 1 // Name gets Certs.
	WriteTrustStore                   // The path Name gets Certs, and the system's bundle is rebuilt.
	PlaceCAKey                        // Name gets the key of Certs[0].
	IssueLeaf                         // The pair of Kind is reissued.
	CommitKey                         // The staged key becomes Name.
	LinkAlias                         // Name becomes a symbolic link to Source.
	LinkPlugin                        // The path Name becomes a hard link to Source.
	SetMode                           // Name gets Mode.
	Remove                            // Name is backed up and removed.
	Discard                           // Name is removed.
	WriteLedger                       // Name gains the wanted entries.
	DiscardBackups                    // Name's backups are removed.
	SetOwner                          // Name goes to the wanted owner.
)

// Change is a step with its reasons.
type Change struct {
	Action       Action
	Name, Source string
	Kind         Kind
	NewKey       bool
	Certs        pki.Certs
	Mode         fs.FileMode
	Findings     []finding.Finding
}

// Reasons lists the findings of all changes.
func Reasons(changes []Change) []finding.Finding {
	findings := []finding.Finding{}
	for _, change := range changes {
		findings = append(findings, change.Findings...)
	}
	return findings
}
