package plan

import (
	"cmp"
	"io/fs"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

// Action is what a change does to its Path.
type Action string

// The actions.
const (
	RepairCredential Action = ""
	RepairContexts   Action = "other contexts"
	RelinkPlugin     Action = "network plugin's copy"
	RemoveTemporary  Action = "temporary file"

	// Only a job on the CAs takes these.
	PlaceMaterial Action = "material"
	// Publish has a Publication as its path, and the next three a Secret's namespace/name.
	Publish        Action = "ConfigMap"
	RenewSecret    Action = "Secret"
	DeleteSecret   Action = "delete Secret"
	RenewToken     Action = "token Secret"
	SetDiscovery   Action = "discovery file"
	RelinkPluginCA Action = "network plugin's CA"
	HoldTimer      Action = "hold Kubespray's timer"
	ReleaseTimer   Action = "release Kubespray's timer"
	RemoveBackup   Action = "backup"

	// These are for encryption at rest. The last two are their own path.
	SetEncryption Action = "encryption"
	RewriteValues Action = "encrypted objects"
	ScrubEtcd     Action = "etcd's old revisions"
)

// Change is one write, or a few that belong together.
type Change struct {
	Does Action `json:",omitempty"`
	// Name is the ID of the credential to repair.
	Name    string `json:",omitempty"`
	Path    string
	Reasons []finding.Finding
	// Writes lists the files whose content will differ afterwards.
	Writes []string `json:",omitempty"`
	// Before and After describe the change, for --diff.
	Before, After string

	Issue *Issue `json:",omitempty"`
	// Server and User are set when the kubeconfig is made anew.
	Server, User string `json:",omitempty"`
	// Context is the one to change in a kubeconfig on the controller.
	Context string `json:",omitempty"`
	// CA, if set, is all that the kubeconfig or copy is to trust.
	CA         pki.Certs         `json:",omitempty"`
	Place      *Placement        `json:",omitempty"`
	Encryption *EncryptionChange `json:",omitempty"`
	// UseCurrent points kubelet.conf at KubeletCurrentLink.
	UseCurrent bool                   `json:",omitempty"`
	Modes      map[string]fs.FileMode `json:",omitempty"`
	Contexts   []ContextRepair        `json:",omitempty"`
}

// Issues reports whether the change needs a new certificate.
func (change Change) Issues() bool { return change.Issue != nil }

// Key tells the change's request and certificate from the others of its host.
func (change Change) Key() string {
	if change.Place != nil {
		return change.Place.File
	}
	return cmp.Or(change.Name, change.Path)
}

// NeedsKey reports whether the change needs a key from another control plane.
func (change Change) NeedsKey() bool {
	return change.Place != nil && change.Place.From != "" || change.Encryption != nil && change.Encryption.From != ""
}

// Asks reports whether the host has to make a request for the change.
func (change Change) Asks() bool { return change.Issues() || change.NeedsKey() }

// Step is the change as a run's result has it, whether it was made or only rehearsed.
func (change Change) Step(host string) outcome.Step {
	action := outcome.Changed
	if change.Issue != nil {
		// A certificate that a rehearsal has imagined has no serial.
		action = outcome.Issuing(change.Issue.Replaces != "" || finding.Has(change.Reasons, finding.Rotated))
	}
	return outcome.NewStep(host, action, change.Path, change.Reasons)
}

// IsCopy reports a change to anything but a credential itself.
func (change Change) IsCopy() bool { return change.Does != RepairCredential }

// Issue is a certificate to be signed.
type Issue struct {
	rules.Issue
	CA CA
	// SignedWith names the signer's files, where a rotation keeps them apart from the CA's.
	SignedWith CA `json:",omitempty"`
	// SignedOn is the control plane that has those files.
	SignedOn string `json:",omitempty"`
	// Issuers are the CAs under which the outside signer must answer.
	Issuers pki.Certs `json:",omitempty"`
	// Reuses is a leaf that only needs another chain, so that the outside signer need not be asked again.
	Reuses pki.Certs `json:",omitempty"`
	// Replaces is the old serial, and Description the new certificate as far as it is known before signing.
	Replaces, Description string
}

func (change *Change) write(path string) {
	if !slices.Contains(change.Writes, path) {
		change.Writes = append(change.Writes, path)
	}
}
