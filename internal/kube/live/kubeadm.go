package live

import (
	"bytes"
	"cmp"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

// kubeadmConfig has the fields of every document in kubeadm-config.yaml that decide a certificate.
type kubeadmConfig struct {
	Version   string `yaml:"kubernetesVersion"`
	Endpoint  string `yaml:"controlPlaneEndpoint"`
	APIServer struct {
		Names []string `yaml:"certSANs"`
	} `yaml:"apiServer"`
	Networking struct {
		Services string `yaml:"serviceSubnet"`
		Domain   string `yaml:"dnsDomain"`
	}
	Etcd struct {
		Local struct {
			Server []string `yaml:"serverCertSANs"`
			Peer   []string `yaml:"peerCertSANs"`
		}
	}
}

// ReadKubeadm gathers what kubeadm was told on a control plane. What cannot be read is left out.
func ReadKubeadm(server Component) kubeplan.Kubeadm {
	var config kubeadmConfig
	documents := yaml.NewDecoder(bytes.NewReader(read(KubeadmConfig(server.Paths))))
	for documents.Decode(&config) == nil {
	}
	image, command := server.Pod().Image, server.Args()
	advertised := Flag(command, "advertise-address")
	names := slices.Concat(config.APIServer.Names, []string{advertised, (&url.URL{Host: config.Endpoint}).Hostname()})
	if config.Networking.Domain != "" {
		names = append(names, "kubernetes.default.svc."+config.Networking.Domain)
	}
	services, _, _ := strings.Cut(cmp.Or(Flag(command, "service-cluster-ip-range"), config.Networking.Services), ",")
	if network, err := netip.ParsePrefix(services); err == nil {
		names = append(names, network.Masked().Addr().Next().String())
	}
	// The manifest comes first: Kubespray writes the next version into the configuration before it upgrades.
	_, tag, _ := strings.Cut(filepath.Base(image), ":v")
	return kubeplan.Kubeadm{Version: cmp.Or(tag, config.Version), Names: map[string]pki.Names{
		kubeplan.APIServerCert:  kubeplan.ValidNames(names...),
		kubeplan.EtcdServerCert: kubeplan.ValidNames(append(config.Etcd.Local.Server, advertised)...),
		kubeplan.EtcdPeerCert:   kubeplan.ValidNames(append(config.Etcd.Local.Peer, advertised)...),
	}}
}

// Joined reports whether the host is a node of a cluster, even if it has lost kubelet.conf.
func Joined(paths inventory.KubePaths, kubelet KubeletSettings) bool {
	switch {
	case certstore.Exists(kubelet.Kubeconfig):
		return true
	case !certstore.Exists(filepath.Join(paths.CertDir, "ca.crt")):
		return false
	case certstore.Exists(filepath.Join(kubelet.CertDir, kubeplan.KubeletCurrentLink)),
		Component{Name: kubeplan.APIServer, Paths: paths}.Installed():
		return true
	default:
		// The kubelet has run here, and no join is under way.
		return certstore.Exists(kubelet.CertFile) && !certstore.Exists(filepath.Join(paths.ConfigDir, "bootstrap-kubelet.conf"))
	}
}

// KubeadmHasRun goes by the same file as Kubespray.
func KubeadmHasRun(paths inventory.KubePaths) bool {
	return certstore.Exists(filepath.Join(paths.KubeletDir, "config.yaml"))
}

// HasLocalProxy reports whether Kubespray's nginx or HAProxy leads from localhost to the API servers.
func HasLocalProxy(paths inventory.KubePaths) bool {
	return certstore.Exists(paths.Manifest("nginx-proxy.yml")) || certstore.Exists(paths.Manifest("haproxy.yml"))
}

// FindCertDir is for a host with no inventory. It returns "" where no directory has the cluster's CA.
func FindCertDir(configDir string) string {
	dirs := []string{filepath.Join(configDir, "ssl"), filepath.Join(configDir, "pki")}
	command := Component{Name: kubeplan.APIServer, Paths: inventory.NewKubePaths(configDir, "")}.Args()
	if served := Flag(command, "tls-cert-file"); served != "" {
		dirs = slices.Insert(dirs, 0, filepath.Dir(served))
	}
	for _, dir := range dirs {
		if certstore.Exists(filepath.Join(dir, "ca.crt")) {
			return dir
		}
	}
	return ""
}
