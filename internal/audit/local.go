package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcd"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubepki"
)

// Places says where a node keeps its files. An empty EtcdCertDir is taken from etcd.env, or else is Kubespray's.
// An empty KubeCertDir is looked for.
type Places struct {
	EtcdEnvDir, EtcdCertDir, KubeConfigDir, KubeCertDir, CalicoCertDir, CiliumCertDir string
}

// Local audits this node with no inventory. Its files say what it is.
func Local(ctx context.Context, places Places, renewBefore string) (Report, error) {
	if err := new(inventory.Duration).UnmarshalText([]byte(cmp.Or(renewBefore, "0"))); err != nil {
		return Report{}, fmt.Errorf("--renew-before: %w", err)
	}
	for _, dir := range []*string{
		&places.EtcdEnvDir, &places.EtcdCertDir, &places.KubeConfigDir, &places.KubeCertDir, &places.CalicoCertDir, &places.CiliumCertDir,
	} {
		if absolute, err := filepath.Abs(*dir); *dir != "" && err == nil {
			*dir = absolute
		}
	}
	variables, err := places.variables()
	if errors.Is(err, fs.ErrPermission) {
		return Report{}, fmt.Errorf("%w\nhint: run as root", errors.Unwrap(err))
	}
	if err != nil {
		return Report{}, err
	}
	variables["etcd_certs_renew_before"], variables["kube_certs_renew_before"] = renewBefore, renewBefore
	settings, err := variables.Settings()
	if err != nil {
		return Report{}, err
	}
	observed := Gather(ctx, settings)
	if observed.Kube != nil {
		settings.Kube.OverrideHostname = observed.Kube.Kubelet.NodeName
	}
	return Alone(settings, observed), nil
}

// Alone judges one node by itself.
func Alone(settings Settings, observed Observation) Report {
	name, groups := string(settings.Etcd.Name), inventory.Groups{}
	for _, group := range settings.Etcd.Groups {
		groups[group] = []string{name}
	}
	return Cluster{
		Groups: groups, Now: observed.Clock, Alone: true,
		Surveys: []Survey{{Name: name, Settings: settings, Observed: &observed, Received: observed.Clock}},
	}.Judge()
}

func (p Places) variables() (Variables, error) {
	env, err := etcd.ReadEnvFile(filepath.Join(p.EtcdEnvDir, "etcd.env"))
	if err != nil {
		return nil, err
	}
	memberCert := env["ETCD_CERT_FILE"]
	certDir := cmp.Or(p.EtcdCertDir, filepath.Dir(cmp.Or(memberCert, "/etc/ssl/etcd/ssl/"+etcdpki.CAFile)))
	files, err := certstore.List(certDir)
	if err != nil {
		return nil, err
	}
	paths := inventory.NewKubePaths(p.KubeConfigDir, cmp.Or(p.KubeCertDir, kube.FindCertDir(p.KubeConfigDir)))
	installed := func(name string) bool { return kube.Component{Name: name, Paths: paths}.Installed() }
	if _, err := certstore.List(paths.ConfigDir); err != nil {
		return nil, err
	}

	hostname, _ := os.Hostname()
	kubelet := kube.ReadKubeletSettings(paths)
	joined := kube.Joined(paths, kubelet)
	if joined {
		hostname = kubelet.NodeName
	}
	name, isMember := hostIn(filepath.Base(memberCert), etcdpki.MemberCert)
	if !isMember {
		name = ownNodeName(certDir, files, hostname)
	}
	hasNodeCert := slices.Contains(files, etcdpki.NodeCert.CertName(name)) || slices.Contains(files, etcdpki.NodeCert.KeyName(name))
	var groups []any
	if isMember {
		groups = append(groups, "etcd")
	}
	if installed(kubepki.APIServer) {
		groups = append(groups, "kube_control_plane")
	} else if joined || hasNodeCert && !isMember {
		groups = append(groups, "kube_node")
	}
	if groups == nil {
		return nil, errors.New("found neither etcd nor Kubernetes on this host\nhint: if their files are elsewhere, see --help")
	}

	variables := Variables{
		"inventory_hostname": name, "group_names": groups, "ipv4_stack": true, "dns_domain": "cluster.local",
		"certificates_key_size": 2048, "certificates_duration": 36500, "etcd_cert_dir": certDir, "etcd_certs_env_dir": p.EtcdEnvDir,
		"kube_config_dir": p.KubeConfigDir, "kube_cert_dir": paths.CertDir, "kube_manifest_dir": filepath.Join(p.KubeConfigDir, "manifests"),
		"calico_cert_dir": p.CalicoCertDir, "cilium_cert_dir": p.CiliumCertDir,
	}
	plainWorker := !isMember && !hasNodeCert && !installed(kubepki.APIServer)
	kubeadmEtcd := installed(kubepki.KubeadmEtcd) || plainWorker
	if kubeadmEtcd {
		variables["etcd_deployment_type"] = "kubeadm"
	}
	// A worker may hold etcd's client certificate only for a network plugin, so one that it holds implies a plugin.
	switch {
	case exists(filepath.Join(p.CalicoCertDir, kubepki.PluginCertFile)):
		variables["kube_network_plugin"], variables["calico_datastore"] = "calico", "etcd"
	case exists(filepath.Join(p.CiliumCertDir, kubepki.PluginCertFile)):
		variables["kube_network_plugin"], variables["cilium_identity_allocation_mode"] = "cilium", "kvstore"
	case hasNodeCert || kubeadmEtcd:
		variables["kube_network_plugin"] = "flannel"
	}
	if memberCert != "" && !isMember {
		return nil, fmt.Errorf("etcd serves %s, which is not named as Kubespray names a member's certificate", memberCert)
	}
	return variables, nil
}

// ownNodeName finds the inventory's name for this host, which need not be its hostname. Other hosts' names are links.
func ownNodeName(dir string, files []string, hostname string) string {
	var names []string
	for _, file := range files {
		name, isNode := hostIn(strings.Replace(file, "-key.pem", ".pem", 1), etcdpki.NodeCert)
		if _, notLink := os.Readlink(filepath.Join(dir, file)); isNode && notLink != nil {
			if strings.EqualFold(name, hostname) {
				return name
			}
			names = append(names, name)
		}
	}
	return append(names, hostname)[0]
}

func hostIn(file string, kind etcdpki.Kind) (host string, found bool) {
	host = strings.TrimSuffix(strings.TrimPrefix(file, string(kind)+"-"), ".pem")
	return host, file == kind.CertName(host)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
