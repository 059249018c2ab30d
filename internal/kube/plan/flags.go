package plan

import (
	"cmp"
	"path"
	"slices"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Part is what a file does for the program that names it.
type Part int

// The parts.
const (
	// Serves and LogsIn are a certificate and its key.
	Serves Part = iota
	LogsIn
	Kubeconfig
	// AdmitsClients and VerifiesServers are bundles of CAs.
	AdmitsClients
	VerifiesServers
	// Signs is a CA and its key.
	Signs
	SignsTokens
	AdmitsTokens
	// Configures is a YAML file that only has to be whole.
	Configures
)

// IsCredential is true for a part that Host.Credentials has the content of. Host.Material has the others'.
func (p Part) IsCredential() bool { return p <= Kubeconfig }

// Flag is an option that names a file. The kubelet's settings go by the names of their flags.
type Flag struct {
	// Name has the certificate of a pair, and KeyName its key.
	Name, KeyName string
	Part          Part
	// CA is the one that kubeadm uses there, and Kind the credential.
	CA   CA
	Kind string
	// Live is set when the program reads the file again by itself.
	Live bool
}

// SNIFlag has both files of its pair in one value, and may be given many times.
const SNIFlag = "tls-sni-cert-key"

// These are no flags, but the files that the kubeconfig of one of the API server's webhooks names.
const (
	WebhookLogin = "webhook login"
	WebhookCA    = "webhook CA"
)

// The flags that rules refer to.
const (
	rootCAFlag  = "root-ca-file"
	signingFlag = "cluster-signing-cert-file"
)

// Flags has each program's.
var Flags = map[string][]Flag{
	Kubelet: slices.Concat(settings("config"), []Flag{
		{Name: "kubeconfig", Part: Kubeconfig, CA: ClusterCA, Kind: KubeletConf},
		{Name: "client-ca-file", Part: AdmitsClients, CA: ClusterCA, Live: true},
	}),
	KubeadmEtcd: {
		{Name: "cert-file", KeyName: "key-file", Part: Serves, CA: EtcdCA, Kind: EtcdServerCert, Live: true},
		{Name: "peer-cert-file", KeyName: "peer-key-file", Part: Serves, CA: EtcdCA, Kind: EtcdPeerCert, Live: true},
		{Name: "trusted-ca-file", Part: AdmitsClients, CA: EtcdCA},
		{Name: "peer-trusted-ca-file", Part: AdmitsClients, CA: EtcdCA},
	},
	APIServer: slices.Concat(secureServer(APIServerCert), []Flag{
		{Name: "kubelet-client-certificate", KeyName: "kubelet-client-key", Part: LogsIn, CA: ClusterCA, Kind: KubeletClientCert, Live: true},
		{Name: "proxy-client-cert-file", KeyName: "proxy-client-key-file", Part: LogsIn, CA: FrontProxyCA, Kind: FrontProxyCert, Live: true},
		{Name: "etcd-certfile", KeyName: "etcd-keyfile", Part: LogsIn, CA: EtcdCA, Kind: EtcdClientCert, Live: true},
		{Name: "etcd-cafile", Part: VerifiesServers, CA: EtcdCA},
		{Name: "kubelet-certificate-authority", Part: VerifiesServers, CA: ClusterCA},
		{Name: "peer-ca-file", Part: VerifiesServers, CA: ClusterCA},
		{Name: "oidc-ca-file", Part: VerifiesServers},
		{Name: WebhookLogin, Part: LogsIn, CA: ClusterCA, Live: true},
		{Name: WebhookCA, Part: VerifiesServers, CA: ClusterCA},
		{Name: "service-account-signing-key-file", Part: SignsTokens},
		{Name: "service-account-key-file", Part: AdmitsTokens},
	}, settings("admission-control-config-file", "audit-policy-file", "authentication-config", "authorization-config",
		"egress-selector-config-file", "encryption-provider-config", "tracing-config-file")),
	ControllerManager: slices.Concat(secureServer(""), logins("controller-manager.conf"), []Flag{
		{Name: rootCAFlag, Part: VerifiesServers, CA: ClusterCA},
		{Name: "service-account-private-key-file", Part: SignsTokens},
	}, signers("", "kube-apiserver-client-", "kubelet-client-", "kubelet-serving-", "legacy-unknown-")),
	Scheduler: slices.Concat(secureServer(""), logins("scheduler.conf"), settings("config")),
}

func secureServer(kind string) []Flag {
	return []Flag{
		{Name: "tls-cert-file", KeyName: "tls-private-key-file", Part: Serves, CA: ClusterCA, Kind: kind, Live: true},
		{Name: SNIFlag, Part: Serves, CA: ClusterCA, Live: true},
		{Name: "client-ca-file", Part: AdmitsClients, CA: ClusterCA, Live: true},
		{Name: "requestheader-client-ca-file", Part: AdmitsClients, CA: FrontProxyCA, Live: true},
	}
}

func logins(kind string) (flags []Flag) {
	for _, name := range []string{"kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"} {
		flags = append(flags, Flag{Name: name, Part: Kubeconfig, CA: ClusterCA, Kind: kind})
	}
	return flags
}

func signers(names ...string) (flags []Flag) {
	for _, name := range names {
		stem := "cluster-signing-" + name
		flags = append(flags, Flag{Name: stem + "cert-file", KeyName: stem + "key-file", Part: Signs, CA: ClusterCA, Live: true})
	}
	return flags
}

func settings(names ...string) (flags []Flag) {
	for _, name := range names {
		flags = append(flags, Flag{Name: name, Part: Configures})
	}
	return flags
}

// Named is a file that a program is started with.
type Named struct {
	Component, Option string
	// Path and KeyPath are the host's, whatever a container calls them.
	Path    string
	KeyPath string `json:",omitempty"`
	// Holds and KeyHolds lead to the content, in Host.Credentials or Host.Material. They are paths, but for kubeadm's own files.
	// Someone else's certificate has KeyHolds if its key is the file of one of ours.
	Holds, KeyHolds string `json:",omitempty"`
	// Issuer is the CA of a credential, or "" if that is none of the cluster's.
	Issuer CA `json:",omitempty"`
	// Pinned is set for a file that is mounted by itself. The process never sees it replaced.
	Pinned bool `json:",omitempty"`
	// Problem says why a file of settings is not whole.
	Problem string `json:",omitempty"`
	// Logins and Trusts are what a webhook's kubeconfig embeds. They are judged, and never written.
	Logins, Trusts pki.Certs `json:",omitempty"`
}

// Flag is its row of Flags.
func (n Named) Flag() Flag {
	flags := Flags[n.Component]
	if i := slices.IndexFunc(flags, func(flag Flag) bool { return flag.Name == n.Option }); i >= 0 {
		return flags[i]
	}
	return Flag{Part: Configures}
}

// IsElsewhere reports a file that is none of kubeadm's.
func (n Named) IsElsewhere() bool { return path.IsAbs(n.Holds) }

// IsTheirs reports a credential that someone else issues. It is judged, and never written.
func (n Named) IsTheirs() bool {
	return n.Flag().Part.IsCredential() && n.IsElsewhere() && n.Issuer == ""
}

func (n Named) readsOnce() bool { return n.Pinned || !n.Flag().Live }

func (n Named) String() string {
	if n.Option == WebhookLogin || n.Option == WebhookCA {
		return "a webhook's kubeconfig of " + n.Component
	}
	return "--" + n.Option + " of " + n.Component
}

// Kind is what a credential that lies elsewhere is used as.
func (n Named) Kind() Kind {
	flag := n.Flag()
	kind := KindNamed(flag.Kind)
	if n.Option == WebhookLogin {
		kind = Kind{Name: n.Option, Purpose: "Lets the API server into a webhook", Usages: rules.Client, Live: true}
	} else if kind.Name == "" {
		kind = Kind{Name: n.Option, Purpose: "Proves " + n.Component + " to its clients", Usages: rules.Server, Live: true}
	}
	kind.At, kind.CA, kind.Component, kind.Users = n.Holds, cmp.Or(n.Issuer, flag.CA), n.Component, n.Component
	return kind
}

// named lists the component's files that play one of the parts.
func (h Host) named(component string, parts ...Part) []Named {
	return rules.Filter(h.Named, func(n Named) bool { return n.Component == component && slices.Contains(parts, n.Flag().Part) })
}

// IsEtcdsOwn reports a file for an etcd that kubeadm does not run. etcd_certs.yml answers for those.
func (h Host) IsEtcdsOwn(n Named) bool {
	return n.Flag().CA == EtcdCA && !h.Authorities[EtcdCA].Cert.Exists
}

// Kinds are kubeadm's, and the cluster's credentials that a flag names elsewhere.
func (h Host) Kinds() []Kind {
	kinds := slices.Clip(Kinds)
	for _, n := range h.Named {
		isListed := func(kind Kind) bool { return kind.At == n.Holds }
		// The kubelet's two are the rows of Kinds, wherever they lie.
		if n.IsElsewhere() && n.Issuer != "" && n.Component != Kubelet && !slices.ContainsFunc(kinds, isListed) {
			kinds = append(kinds, n.Kind())
		}
	}
	return kinds
}

// Kind finds one of them by its ID.
func (h Host) Kind(id string) Kind {
	if i := slices.IndexFunc(h.Named, func(n Named) bool { return n.IsElsewhere() && n.Holds == id }); i >= 0 {
		return h.Named[i].Kind()
	}
	return KindNamed(id)
}
