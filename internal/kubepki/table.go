package kubepki

import (
	"crypto/x509"
	"slices"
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
type CA string

// kubeadm's CAs. The kubelet signs its serving certificate with a CA whose key it throws away.
const (
	ClusterCA    CA = "ca"
	FrontProxyCA CA = "front-proxy-ca"
	EtcdCA       CA = "etcd/ca"
	ThrowawayCA  CA = "self-signed"
)

// CAs lists the CAs that have files.
var CAs = []CA{ClusterCA, FrontProxyCA, EtcdCA}

// Purpose says what the CA is for, and who relies on it.
func (ca CA) Purpose() (purpose, users string) {
	switch ca {
	case FrontProxyCA:
		return "Signs the front proxy's client certificate", "aggregated API servers, such as metrics-server"
	case EtcdCA:
		return "Signs the certificates of kubeadm's etcd and of its clients", "etcd and kube-apiserver"
	default:
		return "Signs the API server's certificate and those of its clients", "every component and every kubeconfig"
	}
}

// The credentials that have rules of their own.
const (
	APIServerCert     = "apiserver"
	KubeletClientCert = "apiserver-kubelet-client"
	EtcdClientCert    = "apiserver-etcd-client"
	EtcdServerCert    = "etcd/server"
	EtcdPeerCert      = "etcd/peer"
	AdminConf         = "admin.conf"
	SuperAdminConf    = "super-admin.conf"
	KubeletConf       = "kubelet.conf"
	KubeletCert       = "kubelet"
)

// Kind is one kind of credential.
type Kind struct {
	// Name is a kubeconfig in the configuration directory if it ends in .conf, the kubelet's
	// serving pair for KubeletCert, and otherwise a .crt and .key in the certificate directory.
	Name string
	// Purpose and Users are plain words for a report.
	Purpose, Users string
	CA             CA
	// Component is the program that holds it. Live is set when that picks up a new file by itself.
	Component string
	Live      bool
	// NeededBy is the static pod whose manifest makes a missing file a fault.
	NeededBy string
	// What kubeadm gives a new one. An empty CommonName depends on the node's name.
	CommonName   string
	Organization []string
	Usages       []x509.ExtKeyUsage
}

var (
	kubeClient  = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	kubeServer  = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	kubeAdmins  = []string{"kubeadm:cluster-admins"}
	kubeMasters = []string{"system:masters"}
)

// Kinds is every credential that is renewed.
var Kinds = []Kind{
	{
		Name: APIServerCert, Purpose: "Proves the API server to its clients", Users: APIServer,
		CA: ClusterCA, Component: APIServer, Live: true, NeededBy: APIServer,
		CommonName: "kube-apiserver", Usages: kubeServer,
	},
	{
		Name: KubeletClientCert, Purpose: "Lets the API server into kubelets, for logs and exec", Users: APIServer,
		CA: ClusterCA, Component: APIServer, Live: true, NeededBy: APIServer,
		CommonName: "kube-apiserver-kubelet-client", Organization: kubeAdmins, Usages: kubeClient,
	},
	{
		Name: "front-proxy-client", Purpose: "Lets the API server pass requests to aggregated APIs", Users: APIServer,
		CA: FrontProxyCA, Component: APIServer, Live: true, NeededBy: APIServer,
		CommonName: "front-proxy-client", Usages: kubeClient,
	},
	{
		Name: EtcdClientCert, Purpose: "Lets its holder into kubeadm's etcd", Users: "kube-apiserver, and a network plugin that uses etcd",
		CA: EtcdCA, Component: APIServer, Live: true, NeededBy: KubeadmEtcd,
		CommonName: "kube-apiserver-etcd-client", Usages: kubeClient,
	},
	{
		Name: EtcdServerCert, Purpose: "Proves kubeadm's etcd to its clients", Users: KubeadmEtcd,
		CA: EtcdCA, Component: KubeadmEtcd, Live: true, NeededBy: KubeadmEtcd,
		Usages: slices.Concat(kubeServer, kubeClient),
	},
	{
		Name: EtcdPeerCert, Purpose: "Proves a member of kubeadm's etcd to the others", Users: KubeadmEtcd,
		CA: EtcdCA, Component: KubeadmEtcd, Live: true, NeededBy: KubeadmEtcd,
		Usages: slices.Concat(kubeServer, kubeClient),
	},
	{
		Name: "etcd/healthcheck-client", Purpose: "Lets kubeadm check etcd's health", Users: KubeadmUsers,
		CA: EtcdCA, NeededBy: KubeadmEtcd,
		CommonName: "kube-etcd-healthcheck-client", Usages: kubeClient,
	},
	{
		Name: AdminConf, Purpose: "The administrator's login", Users: "kubectl, kubeadm, Kubespray and kube-vip",
		CA: ClusterCA, NeededBy: APIServer,
		CommonName: "kubernetes-admin", Organization: kubeAdmins, Usages: kubeClient,
	},
	{
		Name: SuperAdminConf, Purpose: "The emergency login, which bypasses RBAC", Users: KubeadmUsers,
		CA:         ClusterCA,
		CommonName: "kubernetes-super-admin", Organization: kubeMasters, Usages: kubeClient,
	},
	{
		Name: "controller-manager.conf", Purpose: "The controller manager's login", Users: ControllerManager,
		CA: ClusterCA, Component: ControllerManager, NeededBy: ControllerManager,
		CommonName: "system:kube-controller-manager", Usages: kubeClient,
	},
	{
		Name: "scheduler.conf", Purpose: "The scheduler's login", Users: Scheduler,
		CA: ClusterCA, Component: Scheduler, NeededBy: Scheduler,
		CommonName: "system:kube-scheduler", Usages: kubeClient,
	},
	{
		Name: KubeletConf, Purpose: "The kubelet's login", Users: Kubelet,
		CA: ClusterCA, Component: Kubelet,
		Organization: []string{"system:nodes"}, Usages: kubeClient,
	},
	{
		Name: KubeletCert, Purpose: "Proves the kubelet to the API server and to metrics collectors", Users: Kubelet,
		CA: ClusterCA, Component: Kubelet,
		Organization: []string{"system:nodes"}, Usages: kubeServer,
	},
}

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
