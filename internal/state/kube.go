package state

import (
	"time"

	"clustercerts/internal/pki"
)

func (k Kubeconfig) Lost() bool { return !k.Exists || k.Problem != "" }

// Credential is a certificate with its key. Where a kubeconfig embeds them, Pair's files are the kubeconfig.
type Credential struct {
	Pair
	Config *Kubeconfig `json:",omitempty"`
}

// Kubeconfig is the current context of a kubeconfig. Problem is set when there is none.
type Kubeconfig struct {
	File
	KubeContext
}

// KubeContext is a cluster and a user in a kubeconfig.
type KubeContext struct {
	Server, User  string
	TLSServerName string `json:",omitempty"`
	// ServerName is what the API server's certificate must have for it.
	ServerName pki.Names `json:",omitempty"`
	// CA is what it trusts. NamesCA is false when it leaves that to the system, or does not verify.
	CA      pki.Certs `json:",omitempty"`
	NamesCA bool      `json:",omitempty"`
	// Embeds and Refers say how it holds its client certificate. With a token, neither is set.
	Embeds, Refers bool `json:",omitempty"`
}

// RootKubeconfig is the administrator's own kubeconfig, which may reach other clusters too.
type RootKubeconfig struct {
	File
	Contexts []RootContext
}

// RootContext is one of its contexts, with the client certificate if that is embedded.
type RootContext struct {
	KubeContext
	Client pki.Certs `json:",omitempty"`
}

// KubeProcess is a component's live state.
type KubeProcess struct {
	// PID is 0 when it is not running.
	PID     int       `json:",omitempty"`
	Started time.Time `json:",omitzero"`
	// Serving has each port on which it serves a certificate from a file.
	Serving []KubeServing `json:",omitempty"`
}

// KubeServing compares a port with the file behind it.
type KubeServing struct {
	Address, Path string
	// Served and OnDisk are serials. Problem says why the port told none.
	Served, OnDisk string
	Problem        string `json:",omitempty"`
}

// Path is the file by which people know the credential.
func (c Credential) Path() string {
	if c.Config != nil {
		return c.Config.Path
	}
	return c.Cert.Path
}

// Usable reports whether a program could log in with the kubeconfig. A kubelet that cannot exits at once.
func (c Credential) Usable(now time.Time) bool {
	return c.WithoutCertificate() || c.Key.ID.Fits(c.Leaf()) && pki.ValidAt(c.Leaf(), now)
}

func (c Credential) WithoutCertificate() bool {
	return c.Config != nil && c.Config.Exists && c.Config.Problem == "" && !c.Config.Embeds && !c.Config.Refers
}
