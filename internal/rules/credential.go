package rules

import (
	"crypto/x509"
	"slices"
)

// CA names one of a domain's CAs.
type CA string

// Form is how a credential is stored.
type Form int

// The forms.
const (
	// PairOfFiles is a certificate in one file and its key in another.
	PairOfFiles Form = iota
	// InKubeconfig is both inside a kubeconfig, or in the files that it names.
	InKubeconfig
)

// Credential is one row of a domain's table. The planner, the audit and docs/files.md all read those tables.
type Credential struct {
	Name string
	// At is the path of one that is used like this row's, and lies where a flag says.
	At   string
	Form Form
	CA   CA
	// Purpose and Users are plain words for a report.
	Purpose, Users string
	// Component is the program that holds it, if one keeps running. Live is set when that picks up a new file by itself.
	Component string
	Live      bool
	// Verifier is the program that it logs in to. It is "" for a certificate that only proves a server.
	Verifier string
	// NeededBy is the program whose presence on a host makes a missing file a fault.
	NeededBy string
	// What a new one says. An empty CommonName depends on the host's name.
	CommonName   string
	Organization []string
	Usages       []x509.ExtKeyUsage
}

// The usages of a login, of a server, and of a server that logs in to its peers.
var (
	Client = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	Server = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	Peer   = slices.Concat(Server, Client)
)
