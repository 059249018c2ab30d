package plan

import (
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Use is who trusts the CAs and the service account key on a host, and who relies on them.
// Only a job that changes those looks at it.
type Use struct {
	// Tokens are the pods' token files, by the key that signed them.
	Tokens  map[pki.KeyID]TokenFiles `json:",omitempty"`
	Plugins []PluginLogin            `json:",omitempty"`
	// Discovery is the kubeconfig with which Kubespray joins a node where anonymous access is off.
	Discovery *state.CertFile `json:",omitempty"`
	// PluginCAs are a network plugin's hard links to the CA of kubeadm's etcd.
	PluginCAs []state.CertFile `json:",omitempty"`
	Timer     KubesprayTimer   `json:",omitzero"`
	// Backups has the keys in each backup.
	Backups map[string][]pki.KeyID `json:",omitempty"`
	// JoinSecrets has the digests of the certificate key and the tokens in kubeadm's configuration.
	JoinSecrets []string `json:",omitempty"`
	// Servers is by component, for the API server and kubeadm's etcd.
	Servers map[string]Acceptance `json:",omitempty"`
	// Objects is read on one control plane.
	Objects *Objects `json:",omitempty"`
}

// VerifierOf is the program that takes the CA's logins.
func VerifierOf(ca CA) string {
	if ca == EtcdCA {
		return KubeadmEtcd
	}
	return APIServer
}

// TrialCAs are the editions of the CA whose acceptance a survey is to try.
func (h Host) TrialCAs(ca CA) pki.Certs {
	if _, runs := h.Components[VerifierOf(ca)]; !runs {
		return nil
	}
	return h.Editions(ca)
}

// Editions are the CA as the host has it, and as an open rotation has it before and after. Their issuers are left out.
func (h Host) Editions(ca CA) pki.Certs {
	certs := pki.Certs{AuthorityOf(h.Authorities[ca], "", h.Now).Cert, h.material(CertFile(NextOf(ca))).Certs.Leaf()}
	if record := h.material(RotationFile).Rotation; record != nil {
		certs = append(certs, record.CAs[ca].Leaf())
	}
	return slices.DeleteFunc(certs, func(cert *x509.Certificate) bool { return cert == nil }).Unique()
}

// TrialAccountKeys is the same for the service account key.
func (h Host) TrialAccountKeys() []pki.KeyID {
	keys := []pki.KeyID{h.material(AccountKeyFile).Key, h.material(NextAccountFile).Key}
	if record := h.material(RotationFile).Rotation; record != nil {
		keys = append(keys, record.AccountKey)
	}
	return slices.Compact(slices.Sorted(slices.Values(keys)))
}

// TokenFiles are the token files that one key signed.
type TokenFiles struct {
	Count   int
	Example string
	Newest  time.Time
}

// PluginLogin is a kubeconfig that a network plugin wrote for its program on the host.
type PluginLogin struct {
	Path       string
	CA, Client pki.Certs `json:",omitempty"`
	TokenKey   pki.KeyID `json:",omitempty"`
}

// KubesprayTimer is k8s-certs-renew.timer. It renews with kubeadm, which drops chains and bundles.
type KubesprayTimer struct {
	// Held is set when systemd has loaded our condition, and DropIn when its file exists.
	Installed, Held, DropIn bool
}

// Acceptance is what a server made of trial credentials.
type Acceptance struct {
	// Problem says why it could not be asked.
	Problem string `json:",omitempty"`
	// Of is by the key of the CA or of the token. A key that could not be tried is absent.
	Of map[pki.KeyID]bool `json:",omitempty"`
	// Signs is the key of a token that the API server itself handed out.
	Signs pki.KeyID `json:",omitempty"`
}

// Objects is what the API holds of the CAs, and of those who rely on them.
type Objects struct {
	// Problem says why they could not be read.
	Problem string `json:",omitempty"`
	// Nodes says of each whether it is a control plane.
	Nodes     map[string]bool
	Workloads []Workload
	// Secrets has the key that signed each legacy token, by "namespace/name".
	Secrets map[string]pki.KeyID
	// JoinSecrets are the bootstrap tokens and kubeadm's uploaded keys, by "namespace/name", each with its time of creation.
	JoinSecrets map[string]time.Time `json:",omitempty"`
	// Published has the entries of Publications that exist.
	Published map[Publication]pki.Certs
	// RootCAs are the contents of kube-root-ca.crt.
	RootCAs []RootCA
	// Holders has at most a thousand of each sort.
	Holders []Holder `json:",omitempty"`
	// Typha has the certificates in Typha's Secrets, by "namespace/name".
	Typha map[string]pki.Certs `json:",omitempty"`
}

// RootCA is one content of kube-root-ca.crt.
type RootCA struct {
	Certs pki.Certs
	// Changed has the namespaces that hold it, each with the time of its last change, if it has ever changed.
	Changed map[string]time.Time
}

// Publication is an entry of a ConfigMap that holds a CA, as namespace/name/key.
type Publication string

// The entries that Kubernetes does not keep in step with the files.
const (
	ClusterInfo     Publication = "kube-public/cluster-info/kubeconfig"
	ClientCA        Publication = "kube-system/extension-apiserver-authentication/client-ca-file"
	RequestHeaderCA Publication = "kube-system/extension-apiserver-authentication/requestheader-client-ca-file"
)

// Publications lists them.
var Publications = []Publication{ClusterInfo, ClientCA, RequestHeaderCA}
