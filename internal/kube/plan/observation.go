package plan

import (
	"path"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Host is what was observed of Kubernetes on one host.
type Host struct {
	Now       time.Time
	Hostname  string `json:",omitempty"`
	Addresses inventory.DefaultAddresses
	// FullNames are what the resolver calls this host. They are looked up only for pruning.
	FullNames pki.Names `json:",omitempty"`
	// Authorities has the CAs whose certificate file exists.
	Authorities map[CA]state.Pair
	// Credentials has, by Kind.ID, those that exist, that a static pod needs or that a flag names.
	Credentials map[string]state.Credential
	// Components has the programs that are installed or running, kubeadm's etcd included.
	Components map[string]state.KubeProcess
	// Named are the files that those are started with.
	Named []Named `json:",omitempty"`
	// Asked are the files that the API server has to be newer than, if Kubespray is to have its way.
	Asked []state.File `json:",omitempty"`
	// Guests are the other static pods that use one of Credentials.
	Guests  []Guest `json:",omitempty"`
	Kubelet KubeletState
	Kubeadm Kubeadm `json:",omitzero"`
	// BeforeKubeadm is set where kubeadm has not run.
	BeforeKubeadm bool `json:",omitempty"`
	// LocalProxy is set where a proxy on localhost leads to the API servers.
	LocalProxy bool `json:",omitempty"`
	// Kubeconfigs has root's, and the contexts in those of Credentials that are not the credential's own.
	Kubeconfigs []state.SharedKubeconfig `json:",omitempty"`
	// Temporary are the files that a killed run left half written. One may hold a key.
	Temporary []string `json:",omitempty"`
	// PluginCopies are a network plugin's hard links to EtcdClientCert.
	PluginCopies []state.Pair `json:",omitempty"`
	// Materials has those of MaterialFiles that exist and, by path, what flags name in their place.
	Materials map[string]Material `json:",omitempty"`
	// Encryption is nil where it was not looked at, or where the API server has no such flag and no job needs to know more.
	Encryption *Encryption `json:",omitempty"`
	Use        Use         `json:",omitzero"`
}

// Guest is a static pod that no run restarts.
type Guest struct {
	Manifest string
	// Files are the credentials that it mounts or names.
	Files []string
	// Started is zero where its process was not found.
	Started time.Time `json:",omitzero"`
}

// Kubeadm is what a control plane's configuration and manifests say of the certificates that kubeadm makes.
type Kubeadm struct {
	Version string
	// Names is by Kind.Name.
	Names map[string]pki.Names
}

// The files in the kubelet's certificate directory.
const (
	// KubeletCurrentLink leads to the client certificate and key in use.
	KubeletCurrentLink = "kubelet-client-current.pem"
	// KubeletIssuedFile is its target after a renewal of ours. The kubelet names its own files by
	// date, so the link tells whether the running kubelet can know the certificate.
	KubeletIssuedFile = "kubelet-client-clustercerts.pem"
	// The same two for a serving certificate that the kubelet asks the cluster for.
	KubeletServingLink   = "kubelet-server-current.pem"
	KubeletIssuedServing = "kubelet-server-clustercerts.pem"
)

// KubeletState is how the kubelet is set up.
type KubeletState struct {
	// NodeName is the name under which it registers.
	NodeName string
	// Rotates is set when it renews its client certificate by itself.
	Rotates bool `json:",omitempty"`
	// Current is what KubeletCurrentLink leads to.
	Current state.Pair
	// LocalAddresses are the addresses in its serving certificate that the host has.
	LocalAddresses pki.Names `json:",omitempty"`
	// RotatingServing is its serving certificate, when it asks the cluster for that by itself.
	RotatingServing *state.CertFile `json:",omitempty"`
}

// IssuedPath is where a client certificate of ours goes.
func (k KubeletState) IssuedPath() string {
	return path.Join(path.Dir(k.Current.Cert.Path), KubeletIssuedFile)
}

// Serials lists the serial of every credential.
func (h Host) Serials() []string {
	var serials []string
	for _, kind := range h.Kinds() {
		if leaf := h.Credentials[kind.ID()].Leaf(); leaf != nil {
			serials = append(serials, pki.Serial(leaf))
		}
	}
	return serials
}
