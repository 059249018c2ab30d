package inventory

import (
	"cmp"
	"path"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// Etcd is every variable that bears on one host's etcd certificates.
type Etcd struct {
	Host
	Addresses
	// Cluster holds only the groups of members and control planes.
	Cluster Groups `json:"groups"`

	AccessAddress       string   `json:"etcd_access_address" off:""`
	EventsAccessAddress string   `json:"etcd_events_access_address" off:""`
	AltNames            []string `json:"etcd_cert_alt_names" off:"" validate:"max=1000"`
	AltIPs              []string `json:"etcd_cert_alt_ips" off:"" validate:"max=1000"`

	CertManagement string `json:"cert_management" validate:"omitempty,oneof=script none"`
	DeploymentType string `json:"etcd_deployment_type" validate:"omitempty,oneof=host docker kubeadm"`
	ClusterSetup   bool   `json:"etcd_cluster_setup"`
	// KubeadmEnabled is how Kubespray up to 2.27 could also say "kubeadm". It wins over DeploymentType.
	KubeadmEnabled bool `json:"etcd_kubeadm_enabled"`

	NetworkPlugin      Keyword `json:"kube_network_plugin"`
	CalicoDatastore    Keyword `json:"calico_datastore"`
	CiliumAdditionally bool    `json:"cilium_deploy_additionally"`
	CiliumIdentities   Keyword `json:"cilium_identity_allocation_mode"`

	CertDir       string `json:"etcd_cert_dir" validate:"abspath"`
	DataDir       string `json:"etcd_data_dir"`
	EventsDataDir string `json:"etcd_events_data_dir"`
	BackupPrefix  string `json:"etcd_backup_prefix"`
	BinDir        string `json:"bin_dir"`
	CalicoCertDir string `json:"calico_cert_dir"`
	CiliumCertDir string `json:"cilium_cert_dir"`
	KubeConfigDir string `json:"kube_config_dir"`
	KubeCertDir   string `json:"kube_cert_dir"`
	ManifestDir   string `json:"kube_manifest_dir"`
	APIServerPort int    `json:"kube_apiserver_port"`

	KubeAllowOutage bool `json:"kube_certs_allow_outage"`
	RestartPods     bool `json:"kube_certs_restart_pods"`

	Owner   string `json:"etcd_owner"`
	Group   string `json:"etcd_cert_group"`
	KeySize int    `json:"certificates_key_size" validate:"min=1024,max=8192"`
	Days    int    `json:"certificates_duration" validate:"min=1,max=100000"`
	Force   bool   `json:"force_etcd_cert_refresh"`

	KeyType        string   `json:"etcd_certs_key_type" default:"rsa" validate:"oneof=rsa ecdsa"`
	CADays         int      `json:"etcd_certs_ca_duration" validate:"min=0,max=100000"`
	RenewBefore    Duration `json:"etcd_certs_renew_before"`
	Signs          string   `json:"etcd_certs_signs" default:"ca" validate:"oneof=ca leaves"`
	Enforce        bool     `json:"etcd_certs_enforce"`
	Prune          bool     `json:"etcd_certs_prune"`
	Restart        string   `json:"etcd_certs_restart" default:"drift" off:"never" validate:"oneof=drift change never"`
	RestartCommand string   `json:"etcd_certs_restart_command"`
	RestartTimeout int      `json:"etcd_certs_restart_timeout" default:"180" validate:"min=1"`
	AllowOutage    bool     `json:"etcd_certs_allow_outage"`
	EnvDir         string   `json:"etcd_certs_env_dir" default:"/etc" validate:"abspath"`

	// DaysAreSet is from the action plugin, which can tell the inventory's certificates_duration from Kubespray's default.
	DaysAreSet bool `json:"certificates_duration_is_set"`
	// BeforeKubespray is set by our own roles where Kubespray's etcd role runs next.
	BeforeKubespray bool `json:"etcd_certs_before_kubespray"`
}

// EtcdServices are the two clusters that a member may run.
var EtcdServices = []string{"etcd", "etcd-events"}

// Managed is false where the operator or kubeadm provides the certificates.
func (v Etcd) Managed() bool { return v.CertManagement != "none" && !v.KubeadmRuns() }

// KubeadmRuns reports that etcd is a static pod, whose certificates are among Kubernetes'.
func (v Etcd) KubeadmRuns() bool { return v.DeploymentType == "kubeadm" || v.KubeadmEnabled }

// MayStopAPI reports the operator's consent to a moment without an API server.
func (v Etcd) MayStopAPI() bool { return v.AllowOutage || v.KubeAllowOutage }

// NeedsNodeCert is true where something reads it. On a member, which has the CA's key anyway, that may be only Kubespray's role.
func (v Etcd) NeedsNodeCert() bool {
	return v.IsControlPlane() || v.IsMember() && v.GetsStockNodeCert() ||
		slices.ContainsFunc(v.Plugins(), func(p Plugin) bool { return p.UsesEtcd })
}

// GetsStockNodeCert reports that Kubespray gives the host one for its network plugin, which may never use it.
func (v Etcd) GetsStockNodeCert() bool {
	if v.NetworkPlugin == "calico" {
		return v.InCluster() && v.CalicoDatastore == "etcd"
	}
	return v.InCluster() && (v.CiliumAdditionally || slices.Contains([]Keyword{"flannel", "cilium"}, v.NetworkPlugin))
}

// Plugin is a network plugin that can keep its state in etcd.
type Plugin struct {
	Name, CertDir string
	UsesEtcd      bool
	// Programs load the certificates once, at start. Workloads are what runs them.
	Programs  []string
	Workloads string
}

// Plugins describes Calico and Cilium as this host's variables configure them.
func (v Etcd) Plugins() []Plugin {
	hasCilium := v.NetworkPlugin == "cilium" || v.CiliumAdditionally
	return []Plugin{
		{
			Name: "Calico", CertDir: v.CalicoCertDir,
			UsesEtcd: v.InCluster() && v.NetworkPlugin == "calico" && v.CalicoDatastore == "etcd",
			Programs: []string{"calico-node", "kube-controllers"}, Workloads: "daemonset/calico-node deployment/calico-kube-controllers",
		},
		{
			Name: "Cilium", CertDir: v.CiliumCertDir,
			UsesEtcd: v.InCluster() && hasCilium && v.CiliumIdentities == "kvstore",
			Programs: []string{"cilium-agent", "cilium-operator"}, Workloads: "daemonset/cilium deployment/cilium-operator",
		},
	}
}

// EnvFile is where Kubespray configures a service.
func (v Etcd) EnvFile(service string) string { return path.Join(v.EnvDir, service+".env") }

// Key is the kind of key to make.
func (v Etcd) Key() pki.KeySpec { return pki.KeySpec{Type: v.KeyType, Bits: v.KeySize} }

// Validity is the life of a new certificate.
func (v Etcd) Validity() time.Duration { return time.Duration(v.Days) * Day }

// AsksForLife is false where that is only Kubespray's default, which an outside signer need not give.
func (v Etcd) AsksForLife() bool { return v.DaysAreSet || v.Days != 36500 }

// CAValidity is the life of a new CA. Short-lived certificates do not call for a short-lived CA.
func (v Etcd) CAValidity() time.Duration {
	const tenYears = 3653
	return time.Duration(cmp.Or(v.CADays, max(v.Days, tenYears))) * Day
}

// MemberNames returns the names by which this member is reached, and those on its second IP stack.
func (v Etcd) MemberNames(defaults DefaultAddresses) (main, second pki.Names, err error) {
	main, second, err = v.Stacks(defaults)
	if err != nil {
		return nil, nil, err
	}
	access, err := Names("etcd_access_address or etcd_events_access_address", v.AccessAddress, v.EventsAccessAddress)
	// An inventory name is only a label, so one that is no DNS name is left out, not refused.
	label, _ := pki.ParseNames(string(v.Name))
	return pki.Names{}.With(slices.DeleteFunc(label, pki.IsAddress), access, main), second, err
}

// SharedNames are the names that every member's certificate has besides the members' own.
func (v Etcd) SharedNames() (pki.Names, error) {
	names, err := Names("etcd_cert_alt_names", v.AltNames...)
	if err != nil {
		return nil, err
	}
	addresses, err := Names("etcd_cert_alt_ips", v.AltIPs...)
	return pki.Names{"localhost", "127.0.0.1"}.With(names, addresses), err
}
