package policy

import (
	"path"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
)

// KubeHost is what was observed of Kubernetes on one host.
type KubeHost struct {
	Now       time.Time
	Hostname  string `json:",omitempty"`
	Addresses inventory.DefaultAddresses
	// Authorities has the CAs whose certificate file exists.
	Authorities map[KubeCA]Pair
	// Credentials has, by KubeKind.Name, those that exist or that a static pod needs.
	Credentials map[string]KubeCredential
	// Components has the programs that are installed or running, kubeadm's etcd included.
	Components map[string]KubeProcess
	Kubelet    KubeletState
	Kubeadm    Kubeadm `json:",omitzero"`
	// LocalProxy is set where a proxy on localhost leads to the API servers.
	LocalProxy bool `json:",omitempty"`
	// RootConfig is root's kubeconfig, unless it is absent or a link to one of Credentials.
	RootConfig *RootKubeconfig `json:",omitempty"`
	// PluginCopies are a network plugin's hard links to EtcdClientCert.
	PluginCopies []Pair `json:",omitempty"`
}

// Kubeadm is what a control plane's configuration and manifests say of the certificates that kubeadm makes.
type Kubeadm struct {
	Version string
	// Names is by KubeKind.Name.
	Names map[string]pki.Names
}

// KubeCredential is a certificate with its key. Where a kubeconfig embeds them, Pair's files are the kubeconfig.
type KubeCredential struct {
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
	Server, User string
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

// The files in the kubelet's certificate directory.
const (
	// KubeletCurrentLink leads to the client certificate and key in use.
	KubeletCurrentLink = "kubelet-client-current.pem"
	// KubeletIssuedFile is its target after a renewal of ours. The kubelet names its own files by
	// date, so the link tells whether the running kubelet can know the certificate.
	KubeletIssuedFile = "kubelet-client-clustercerts.pem"
)

// KubeletState is how the kubelet is set up.
type KubeletState struct {
	// NodeName is the name under which it registers.
	NodeName string
	// Rotates is set when it renews its client certificate by itself.
	Rotates bool `json:",omitempty"`
	// Current is what KubeletCurrentLink leads to.
	Current Pair
	// LocalAddresses are the addresses in its serving certificate that the host has.
	LocalAddresses pki.Names `json:",omitempty"`
	// RotatingServing is its serving certificate, when it asks the cluster for that by itself.
	RotatingServing *CertFile `json:",omitempty"`
}

// IssuedPath is where a client certificate of ours goes.
func (k KubeletState) IssuedPath() string {
	return path.Join(path.Dir(k.Current.Cert.Path), KubeletIssuedFile)
}

// Path is the file by which people know the credential.
func (c KubeCredential) Path() string {
	if c.Config != nil {
		return c.Config.Path
	}
	return c.Cert.Path
}

// Serials lists the serial of every credential.
func (h KubeHost) Serials() []string {
	var serials []string
	for _, kind := range KubeKinds {
		if leaf := h.Credentials[kind.Name].Leaf(); leaf != nil {
			serials = append(serials, pki.Serial(leaf))
		}
	}
	return serials
}
