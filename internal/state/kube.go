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

// Kubeconfig is the context of a kubeconfig that has its login to this cluster. Problem is set when there is no context.
type Kubeconfig struct {
	File
	KubeContext
	// Aside is set when that is not the current context. Foreign is set when all of them are for other clusters.
	Aside, Foreign bool `json:",omitempty"`
}

// KubeContext is a cluster and a user in a kubeconfig.
type KubeContext struct {
	Context, Cluster string `json:",omitempty"`
	Server, User     string
	TLSServerName    string `json:",omitempty"`
	// ServerName is what the API server's certificate must have for it.
	ServerName pki.Names `json:",omitempty"`
	// CA is what it trusts. NamesCA is false when it leaves that to the system, or does not verify.
	CA      pki.Certs `json:",omitempty"`
	NamesCA bool      `json:",omitempty"`
	// Embeds and Refers say how it holds its client certificate. With a token, neither is set.
	Embeds, Refers bool `json:",omitempty"`
}

// SharedKubeconfig is one that people use, and which may reach other clusters too.
type SharedKubeconfig struct {
	File
	Contexts []SharedContext
}

// SharedContext is one of its contexts, with the client certificate if that is embedded.
type SharedContext struct {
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
	// Memory is the certificate that an API server made at its start. It stops working when that ends.
	Memory pki.Certs `json:",omitempty"`
	// Fault says why it does not work, where it should.
	Fault string `json:",omitempty"`
	// Manifests are the files for its pod. The kubelet runs the last.
	Manifests []string `json:",omitempty"`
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

func (c Credential) WithoutCertificate() bool {
	return c.Config != nil && c.Config.Exists && c.Config.Problem == "" && !c.Config.Embeds && !c.Config.Refers
}
