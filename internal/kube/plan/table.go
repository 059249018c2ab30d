package plan

import (
	"cmp"

	"clustercerts/internal/rules"
)

// The programs that use Kubernetes' credentials.
const (
	Kubelet           = "kubelet"
	APIServer         = "kube-apiserver"
	ControllerManager = "kube-controller-manager"
	Scheduler         = "kube-scheduler"
	KubeadmEtcd       = "etcd"
	KubeVIP           = "kube-vip"
)

// Components lists what kube_restart restarts, each before those that depend on it.
var Components = []string{Kubelet, KubeadmEtcd, APIServer, ControllerManager, Scheduler, KubeVIP}

// CA names a CA by its files in the certificate directory, without .crt or .key.
type CA = rules.CA

// kubeadm's CAs. The kubelet signs its serving certificate with a CA whose key it throws away.
const (
	ClusterCA    CA = "ca"
	FrontProxyCA CA = "front-proxy-ca"
	EtcdCA       CA = "etcd/ca"
	ThrowawayCA  CA = "self-signed"
)

// CAs lists the CAs that have files.
var CAs = []CA{ClusterCA, FrontProxyCA, EtcdCA}

// KubeadmNames are the common names that kubeadm gives them.
var KubeadmNames = map[CA]string{ClusterCA: "kubernetes", FrontProxyCA: "front-proxy-ca", EtcdCA: "etcd-ca"}

// AboutCA says what each CA is for, and who relies on it.
var AboutCA = map[CA]struct{ Label, Purpose, Users string }{
	ClusterCA:    {"Kubernetes CA", "Signs the API server's certificate and those of its clients", "every component and every kubeconfig"},
	FrontProxyCA: {"front proxy CA", "Signs the front proxy's client certificate", "aggregated API servers, such as metrics-server"},
	EtcdCA:       {"kubeadm's etcd CA", "Signs the certificates of kubeadm's etcd and of its clients", "etcd and kube-apiserver"},
}

// The credentials that have rules of their own.
const (
	APIServerCert     = "apiserver"
	FrontProxyCert    = "front-proxy-client"
	KubeletClientCert = "apiserver-kubelet-client"
	EtcdClientCert    = "apiserver-etcd-client"
	EtcdServerCert    = "etcd/server"
	EtcdPeerCert      = "etcd/peer"
	AdminConf         = "admin.conf"
	SuperAdminConf    = "super-admin.conf"
	KubeletConf       = "kubelet.conf"
	KubeletCert       = "kubelet"
)

// Kind is one kind of credential. Its Name is that of a kubeconfig in the configuration directory, or of a .crt and
// .key in the certificate directory. Only KubeletCert is elsewhere: where the kubelet's settings say.
type Kind rules.Credential

var (
	kubeAdmins  = []string{"kubeadm:cluster-admins"}
	kubeMasters = []string{"system:masters"}
)

// Kinds is every credential that is renewed.
var Kinds = []Kind{
	{
		Name: APIServerCert, Purpose: "Proves the API server to its clients", Users: APIServer,
		CA: ClusterCA, Component: APIServer, Live: true, NeededBy: APIServer,
		CommonName: "kube-apiserver", Usages: rules.Server,
	},
	{
		Name: KubeletClientCert, Purpose: "Lets the API server into kubelets, for logs and exec", Users: APIServer,
		CA: ClusterCA, Verifier: Kubelet, Component: APIServer, Live: true, NeededBy: APIServer,
		CommonName: "kube-apiserver-kubelet-client", Organization: kubeAdmins, Usages: rules.Client,
	},
	{
		Name: FrontProxyCert, Purpose: "Lets the API server pass requests to aggregated APIs", Users: APIServer,
		CA: FrontProxyCA, Verifier: APIServer, Component: APIServer, Live: true, NeededBy: APIServer,
		CommonName: "front-proxy-client", Usages: rules.Client,
	},
	{
		Name: EtcdClientCert, Purpose: "Lets its holder into kubeadm's etcd", Users: "kube-apiserver, and a network plugin that uses etcd",
		CA: EtcdCA, Verifier: KubeadmEtcd, Component: APIServer, Live: true, NeededBy: KubeadmEtcd,
		CommonName: "kube-apiserver-etcd-client", Usages: rules.Client,
	},
	{
		Name: EtcdServerCert, Purpose: "Proves kubeadm's etcd to its clients", Users: KubeadmEtcd,
		CA: EtcdCA, Verifier: KubeadmEtcd, Component: KubeadmEtcd, Live: true, NeededBy: KubeadmEtcd,
		Usages: rules.Peer,
	},
	{
		Name: EtcdPeerCert, Purpose: "Proves a member of kubeadm's etcd to the others", Users: KubeadmEtcd,
		CA: EtcdCA, Verifier: KubeadmEtcd, Component: KubeadmEtcd, Live: true, NeededBy: KubeadmEtcd,
		Usages: rules.Peer,
	},
	{
		Name: "etcd/healthcheck-client", Purpose: "Lets kubeadm check etcd's health", Users: KubeadmUsers,
		CA: EtcdCA, Verifier: KubeadmEtcd, NeededBy: KubeadmEtcd,
		CommonName: "kube-etcd-healthcheck-client", Usages: rules.Client,
	},
	{
		Name: AdminConf, Purpose: "The administrator's login", Users: "kubectl, kubeadm, Kubespray and kube-vip",
		Form: rules.InKubeconfig, CA: ClusterCA, Verifier: APIServer, NeededBy: APIServer,
		CommonName: "kubernetes-admin", Organization: kubeAdmins, Usages: rules.Client,
	},
	{
		Name: SuperAdminConf, Purpose: "The emergency login, which bypasses RBAC", Users: KubeadmUsers,
		Form: rules.InKubeconfig, CA: ClusterCA, Verifier: APIServer,
		CommonName: "kubernetes-super-admin", Organization: kubeMasters, Usages: rules.Client,
	},
	{
		Name: "controller-manager.conf", Purpose: "The controller manager's login", Users: ControllerManager,
		Form: rules.InKubeconfig, CA: ClusterCA, Verifier: APIServer, Component: ControllerManager, NeededBy: ControllerManager,
		CommonName: "system:kube-controller-manager", Usages: rules.Client,
	},
	{
		Name: "scheduler.conf", Purpose: "The scheduler's login", Users: Scheduler,
		Form: rules.InKubeconfig, CA: ClusterCA, Verifier: APIServer, Component: Scheduler, NeededBy: Scheduler,
		CommonName: "system:kube-scheduler", Usages: rules.Client,
	},
	{
		Name: KubeletConf, Purpose: "The kubelet's login", Users: Kubelet,
		Form: rules.InKubeconfig, CA: ClusterCA, Verifier: APIServer, Component: Kubelet,
		Organization: []string{"system:nodes"}, Usages: rules.Client,
	},
	{
		Name: KubeletCert, Purpose: "Proves the kubelet to the API server and to metrics collectors", Users: Kubelet,
		CA: ClusterCA, Component: Kubelet,
		Organization: []string{"system:nodes"}, Usages: rules.Server,
	},
}

// ID is its key in Host.Credentials.
func (k Kind) ID() string { return cmp.Or(k.At, k.Name) }

// KubeadmUsers are those of a credential that no running program holds.
const KubeadmUsers = "kubeadm and administrators"

// heldBy is Component, but for kube-vip, to which Kubespray gives either of the administrator's logins.
func (k Kind) heldBy(component string) bool {
	return k.Component == component || component == KubeVIP && (k.Name == AdminConf || k.Name == SuperAdminConf)
}

// KindNamed finds a row of Kinds.
func KindNamed(name string) Kind {
	for _, kind := range Kinds {
		if kind.Name == name {
			return kind
		}
	}
	return Kind{}
}
