package inventory

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"path"
	"strconv"
	"strings"
	"time"

	"clustercerts/internal/pki"
)

// Kube holds the variables that bear on one host's Kubernetes certificates.
type Kube struct {
	Host
	Addresses

	ConfigDir     string `json:"kube_config_dir" validate:"omitempty,abspath"`
	CertDir       string `json:"kube_cert_dir" validate:"omitempty,abspath"`
	ManifestDir   string `json:"kube_manifest_dir" validate:"omitempty,abspath"`
	CalicoCertDir string `json:"calico_cert_dir" validate:"omitempty,abspath"`
	CiliumCertDir string `json:"cilium_cert_dir" validate:"omitempty,abspath"`

	Validity     Duration `json:"kube_cert_validity_period" default:"8760h" validate:"required"`
	CAValidity   Duration `json:"kube_ca_cert_validity_period" default:"87600h" validate:"required"`
	KeyAlgorithm string   `json:"kube_asymmetric_encryption_algorithm" default:"RSA-2048" validate:"oneof=RSA-2048 RSA-3072 RSA-4096 ECDSA-P256 ECDSA-P384"`
	RenewBefore  Duration `json:"kube_certs_renew_before"`
	Force        bool     `json:"kube_certs_force"`
	Enforce      bool     `json:"kube_certs_enforce"`
	Prune        bool     `json:"kube_certs_prune"`
	SignKubelets bool     `json:"kube_certs_sign_kubelets"`
	AllowOutage  bool     `json:"kube_certs_allow_outage"`
	RestartPods  bool     `json:"kube_certs_restart_pods"`

	// ValidityIsSet is from the action plugin, which can tell the inventory's value from Kubespray's default.
	ValidityIsSet bool `json:"kube_cert_validity_period_is_set"`

	OverrideHostname   string         `json:"kube_override_hostname" off:"" blank:"(its own)"`
	KubeletRotates     bool           `json:"kubelet_rotate_certificates" default:"true"`
	ServingRotates     bool           `json:"kubelet_rotate_server_certificates"`
	KubeadmRenews      bool           `json:"auto_renew_certificates"`
	Port               int            `json:"kube_apiserver_port" validate:"min=0,max=65535"`
	BindAddress        string         `json:"kube_apiserver_bind_address"`
	DNSDomain          string         `json:"dns_domain"`
	ServiceAddresses   string         `json:"kube_service_addresses" default:"10.233.0.0/18"`
	ServiceAddresses6  string         `json:"kube_service_addresses_ipv6" default:"fd85:ee78:d8a6:8607::1000/116"`
	LoadBalancer       map[string]any `json:"loadbalancer_apiserver"`
	LoadBalancerName   string         `json:"apiserver_loadbalancer_domain_name" off:""`
	VirtualAddress     string         `json:"kube_vip_address" off:""`
	SupplementaryNames []string       `json:"supplementary_addresses_in_ssl_keys" off:""`
	ProxyPort          int            `json:"loadbalancer_apiserver_port" validate:"min=0,max=65535"`

	// EncryptionProvider is "" where the inventory leaves it to the file in use.
	EncryptionProvider  string   `json:"kube_encryption_algorithm"`
	EncryptionResources []string `json:"kube_encryption_resources"`

	BinDir           string   `json:"bin_dir"`
	EtcdDeployment   Keyword  `json:"etcd_deployment_type"`
	KubeadmEnabled   bool     `json:"etcd_kubeadm_enabled"`
	EtcdBackupPrefix string   `json:"etcd_backup_prefix"`
	EtcdAltNames     []string `json:"etcd_cert_alt_names" off:""`
	EtcdAltIPs       []string `json:"etcd_cert_alt_ips" off:""`
	NetworkPlugin    Keyword  `json:"kube_network_plugin"`
	CalicoDatastore  Keyword  `json:"calico_datastore"`
	AlsoCilium       bool     `json:"cilium_deploy_additionally"`
	CiliumIdentities Keyword  `json:"cilium_identity_allocation_mode"`
}

// KubePaths says where a host keeps Kubernetes' credentials.
type KubePaths struct {
	ConfigDir, CertDir string
	// ManifestDir is empty where it is the usual one. Use Manifest.
	ManifestDir string `json:",omitempty"`
	// KubeletDir is the kubelet's state, with its certificates in pki below it.
	KubeletDir     string
	RootKubeconfig string
	// PluginDirs may hold a network plugin's hard links to the etcd client's files.
	PluginDirs []string
}

// NewKubePaths returns Kubespray's layout. certDir may be empty.
func NewKubePaths(configDir, certDir string) KubePaths {
	return KubePaths{
		ConfigDir: path.Clean(configDir), CertDir: path.Clean(cmp.Or(certDir, path.Join(configDir, "ssl"))),
		KubeletDir: "/var/lib/kubelet", RootKubeconfig: "/root/.kube/config",
	}
}

// Manifest is the path of a static pod's file.
func (p KubePaths) Manifest(name string) string {
	return path.Join(cmp.Or(p.ManifestDir, path.Join(p.ConfigDir, "manifests")), name)
}

// Paths is the host's layout.
func (k Kube) Paths() KubePaths {
	paths := NewKubePaths(k.ConfigDir, k.CertDir)
	paths.ManifestDir, paths.PluginDirs = k.ManifestDir, []string{k.CalicoCertDir, k.CiliumCertDir}
	return paths
}

// NamesItself reports an empty kube_override_hostname, with which the kubelet registers under the system's hostname.
func (k Kube) NamesItself() bool { return k.OverrideHostname == "(its own)" }

// NodeName is the host's name in Kubernetes, as far as the inventory tells.
func (k Kube) NodeName() string {
	if k.NamesItself() {
		return strings.ToLower(string(k.Name))
	}
	return strings.ToLower(cmp.Or(k.OverrideHostname, string(k.Name)))
}

// KubeadmRunsEtcd reports whether etcd is a static pod on the control planes.
func (k Kube) KubeadmRunsEtcd() bool { return k.EtcdDeployment == "kubeadm" || k.KubeadmEnabled }

// KeySpec is the kind of a new key.
func (k Kube) KeySpec() pki.KeySpec {
	family, size, _ := strings.Cut(k.KeyAlgorithm, "-")
	bits, _ := strconv.Atoi(strings.TrimPrefix(size, "P"))
	return pki.KeySpec{Type: strings.ToLower(family), Bits: bits}
}

// LocalServer is the URL at which a control plane reaches its own API server.
func (k Kube) LocalServer() string {
	bound, _ := pki.ParseNames(k.BindAddress)
	return "https://" + k.APIServerAt(append(bound, "127.0.0.1")[0])
}

// WorkerServer is the URL that Kubespray gives a worker's kubelet: the load balancer, or else the
// proxy on localhost, or else the first control plane, which is given with its port.
func (k Kube) WorkerServer(hasProxy bool, firstControlPlane string) string {
	address, _ := k.LoadBalancer["address"].(string)
	switch balancer := cmp.Or(k.LoadBalancerName, address); {
	case len(k.LoadBalancer) > 0 && balancer != "" && k.LoadBalancer["port"] != nil:
		return "https://" + net.JoinHostPort(balancer, fmt.Sprint(k.LoadBalancer["port"]))
	case len(k.LoadBalancer) > 0 && balancer != "":
		return "https://" + k.APIServerAt(balancer)
	case hasProxy:
		return "https://localhost:" + strconv.Itoa(cmp.Or(k.ProxyPort, k.Port))
	default:
		return "https://" + firstControlPlane
	}
}

// APIServerAt adds the API server's port to a name or address. A host with a bad variable may have none.
func (k Kube) APIServerAt(host string) string {
	return net.JoinHostPort(host, strconv.Itoa(cmp.Or(k.Port, 6443)))
}

// SharesEtcdClient reports whether Kubespray gives a worker the API server's etcd client certificate.
func (k Kube) SharesEtcdClient() bool {
	usesEtcd := k.NetworkPlugin == "flannel" || k.NetworkPlugin == "cilium" || k.AlsoCilium
	if k.NetworkPlugin == "calico" {
		usesEtcd = k.CalicoDatastore == "etcd"
	}
	return usesEtcd && k.KubeadmRunsEtcd()
}

// PluginUsesEtcd reports that the network plugin reads that certificate.
func (k Kube) PluginUsesEtcd() bool {
	return k.NetworkPlugin == "calico" && k.CalicoDatastore == "etcd" ||
		(k.NetworkPlugin == "cilium" || k.AlsoCilium) && k.CiliumIdentities == "kvstore"
}

// APIServerNames lists what every Kubespray release asks of this host's API
// server, apart from the control planes' addresses.
func (k Kube) APIServerNames() (pki.Names, error) {
	service, err := k.serviceAddress()
	if err != nil {
		return nil, err
	}
	balancer, _ := k.LoadBalancer["address"].(string)
	node, err := pki.ParseNames(k.NodeName())
	if err != nil {
		return nil, fmt.Errorf("kube_override_hostname: %w", err)
	}
	names := pki.Names{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1", service}.With(node)
	for _, source := range []struct {
		variable string
		values   []string
	}{
		{"dns_domain", []string{"kubernetes.default.svc." + k.DNSDomain}},
		{"apiserver_loadbalancer_domain_name", []string{k.LoadBalancerName}},
		{"loadbalancer_apiserver.address", []string{balancer}},
		{"kube_vip_address", []string{k.VirtualAddress}},
		{"supplementary_addresses_in_ssl_keys", k.SupplementaryNames},
	} {
		more, err := Names(source.variable, source.values...)
		if err != nil {
			return nil, err
		}
		names = names.With(more)
	}
	return names, nil
}

// EtcdNames lists what kubeadm puts into this host's etcd certificates.
func (k Kube) EtcdNames(defaults DefaultAddresses) (pki.Names, error) {
	listening := k.Addresses
	listening.AccessIP, listening.AccessIP6 = "", ""
	own, _, err := listening.Stacks(defaults)
	if err != nil {
		return nil, err
	}
	shared, err := Etcd{AltNames: k.EtcdAltNames, AltIPs: k.EtcdAltIPs}.SharedNames()
	return shared.With(own), err
}

// serviceAddress is the first of the service range. kube_apiserver_ip holds the
// same, but the sample inventory computes it with another collection's filters.
func (k Kube) serviceAddress() (string, error) {
	variable, text := "kube_service_addresses", k.ServiceAddresses
	if k.IPv6Stack && !k.IPv4Stack {
		variable, text = "kube_service_addresses_ipv6", k.ServiceAddresses6
	}
	network, err := netip.ParsePrefix(text)
	if err != nil {
		return "", fmt.Errorf("%s: %q is not a network such as 10.233.0.0/18", variable, text)
	}
	return network.Masked().Addr().Next().String(), nil
}

// AsksForLife is false for a life that is only Kubespray's default, which an outside signer need not give.
func (v Kube) AsksForLife(life time.Duration) bool { return v.ValidityIsSet || life != 365*Day }
