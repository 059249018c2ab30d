package audit

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
	"clustercerts/internal/service"
)

// Places says where a node keeps its files. What is empty is looked for, or else is Kubespray's.
type Places struct {
	EtcdEnvDir, EtcdCertDir, KubeConfigDir, KubeCertDir, CalicoCertDir, CiliumCertDir string
}

// Learn stands in for the inventory: this node's files and processes say what it is.
func Learn(places Places, binDir string) (Settings, error) {
	for dir, usual := range map[*string]string{
		&places.EtcdEnvDir: "/etc", &places.EtcdCertDir: "", &places.KubeConfigDir: "/etc/kubernetes", &places.KubeCertDir: "",
		&places.CalicoCertDir: "/etc/calico/certs", &places.CiliumCertDir: "/etc/cilium/certs",
	} {
		if absolute, err := filepath.Abs(*dir); *dir != "" && err == nil {
			*dir = absolute
		}
		*dir = cmp.Or(*dir, usual)
	}
	variables, err := places.variables()
	if errors.Is(err, fs.ErrPermission) {
		return Settings{}, fmt.Errorf("%w\nhint: run as root", errors.Unwrap(err))
	}
	if err != nil {
		return Settings{}, err
	}
	variables["bin_dir"], variables["etcd_backup_prefix"] = binDir, "/var/backups"
	s, err := variables.Settings()
	if err != nil {
		return s, err
	}
	s.Etcd.Cluster = s.ownGroups()
	learnEtcd(&s.Etcd)
	learnKube(&s.Kube)
	return s, nil
}

// learnEtcd gives a new certificate the owner of ca.pem, and the life of the longest that the host has, or else a year.
func learnEtcd(vars *inventory.Etcd) {
	var ca syscall.Stat_t
	if syscall.Stat(filepath.Join(vars.CertDir, etcdplan.CAFile), &ca) == nil {
		vars.Owner, vars.Group = fmt.Sprint(ca.Uid), fmt.Sprint(ca.Gid)
	}
	vars.Days = 365
	for _, kind := range etcdplan.Kinds {
		file, _ := observe.Cert(filepath.Join(vars.CertDir, kind.CertName(string(vars.Name))))
		if leaf := file.Certs.Leaf(); leaf != nil {
			vars.Days = max(vars.Days, int(leaf.NotAfter.Sub(leaf.NotBefore)/inventory.Day))
		}
	}
}

// learnKube takes from the API server's flags what kubeadm was told.
func learnKube(vars *inventory.Kube) {
	vars.OverrideHostname = kubelive.ReadKubeletSettings(vars.Paths()).NodeName
	flags := service.Flags(kubelive.Component{Name: kubeplan.APIServer, Paths: vars.Paths()}.Args())
	// kubeadm's certificate has this address, and only Kubespray's has localhost too.
	vars.IP, vars.BindAddress = flags["advertise-address"], flags["advertise-address"]
	vars.Port, _ = strconv.Atoi(cmp.Or(flags["secure-port"], "6443"))
	vars.ServiceAddresses, _, _ = strings.Cut(cmp.Or(flags["service-cluster-ip-range"], vars.ServiceAddresses), ",")
	if domain, isDefault := strings.CutPrefix(flags["service-account-issuer"], "https://kubernetes.default.svc."); isDefault {
		vars.DNSDomain = domain
	}
}

func (s Settings) ownGroups() inventory.Groups {
	groups := inventory.Groups{}
	for _, group := range s.Etcd.Groups {
		groups[group] = []string{string(s.Etcd.Name)}
	}
	return groups
}

// Client is what was seen of one of etcd's declared clients.
type Client = ansible.Survey[inventory.Etcd, etcdplan.Report]

// GatherClients is Gather for the declared clients on this host.
func GatherClients(s Settings, declared []inventory.EtcdClient) []Client {
	var surveys []Client
	for _, client := range declared {
		survey := Client{Host: string(client.Host), Variables: s.Etcd, Received: time.Now()}
		if report, err := etcdapply.SurveyClient(client, s.Etcd); err != nil {
			survey.Problem = err.Error()
		} else {
			survey.Report = &report
		}
		surveys = append(surveys, survey)
	}
	return surveys
}

// Alone judges one node by itself, with the declared clients on it.
func Alone(cluster string, s Settings, observed Observation, declared []inventory.EtcdClient, clients []Client) Report {
	return Cluster{
		Name: cluster, Groups: s.ownGroups(), Now: observed.Clock, Alone: true, EtcdClients: declared, ClientSurveys: clients,
		Surveys: []Survey{{Name: string(s.Etcd.Name), Settings: s, Observed: &observed, Received: observed.Clock}},
	}.Judge()
}

// NeedsInventory reports a kind of finding that is only a guess where the settings were learnt.
func NeedsInventory(code finding.Code) bool { return slices.Contains(needInventory, code) }

func (p Places) variables() (Variables, error) {
	env, _, err := certstore.Read(filepath.Join(p.EtcdEnvDir, "etcd.env"))
	if err != nil {
		return nil, err
	}
	memberCert := etcdlive.ParseEnv(env)["ETCD_CERT_FILE"]
	certDir := cmp.Or(p.EtcdCertDir, filepath.Dir(cmp.Or(memberCert, "/etc/ssl/etcd/ssl/"+etcdplan.CAFile)))
	files, err := certstore.List(certDir)
	if err != nil {
		return nil, err
	}
	paths := inventory.NewKubePaths(p.KubeConfigDir, cmp.Or(p.KubeCertDir, kubelive.FindCertDir(p.KubeConfigDir)))
	installed := func(name string) bool { return kubelive.Component{Name: name, Paths: paths}.Installed() }
	if _, err := certstore.List(paths.ConfigDir); err != nil {
		return nil, err
	}

	hostname, _ := os.Hostname()
	kubelet := kubelive.ReadKubeletSettings(paths)
	joined := kubelive.Joined(paths, kubelet)
	if joined {
		hostname = kubelet.NodeName
	}
	name, isMember := hostIn(filepath.Base(memberCert), etcdplan.MemberCert)
	if !isMember {
		name = ownNodeName(certDir, files, hostname)
	}
	hasNodeCert := slices.Contains(files, etcdplan.NodeCert.CertName(name)) || slices.Contains(files, etcdplan.NodeCert.KeyName(name))
	var groups []any
	if isMember {
		groups = append(groups, "etcd")
	}
	// People move a manifest aside to restart its pod.
	isControlPlane := installed(kubeplan.APIServer) || installed(kubeplan.ControllerManager) ||
		certstore.Exists(filepath.Join(paths.CertDir, kubeplan.APIServerCert+".key")) &&
			certstore.Exists(filepath.Join(paths.ConfigDir, kubeplan.AdminConf))
	if isControlPlane {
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
	plainWorker := !isMember && !hasNodeCert && !isControlPlane
	kubeadmEtcd := installed(kubeplan.KubeadmEtcd) || plainWorker ||
		!isMember && !hasNodeCert && certstore.Exists(filepath.Join(paths.CertDir, "etcd"))
	// Outside Kubespray, an etcd that kubeadm does not run has its files anywhere, and is none of ours either.
	etcdCA := kubelive.Flag(kubelive.Component{Name: kubeplan.APIServer, Paths: paths}.Args(), "etcd-cafile")
	if kubeadmEtcd || !isMember && !hasNodeCert && etcdCA != "" && filepath.Dir(etcdCA) != certDir {
		variables["etcd_deployment_type"] = "kubeadm"
	}
	// A worker may hold etcd's client certificate only for a network plugin, so one that it holds implies a plugin.
	switch {
	case certstore.Exists(filepath.Join(p.CalicoCertDir, kubeplan.PluginCertFile)):
		variables["kube_network_plugin"], variables["calico_datastore"] = "calico", "etcd"
	case certstore.Exists(filepath.Join(p.CiliumCertDir, kubeplan.PluginCertFile)):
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
		name, isNode := hostIn(strings.Replace(file, "-key.pem", ".pem", 1), etcdplan.NodeCert)
		if _, notLink := os.Readlink(filepath.Join(dir, file)); isNode && notLink != nil {
			if strings.EqualFold(name, hostname) {
				return name
			}
			names = append(names, name)
		}
	}
	return append(names, hostname)[0]
}

func hostIn(file string, kind etcdplan.Kind) (host string, found bool) {
	host = strings.TrimSuffix(strings.TrimPrefix(file, string(kind)+"-"), ".pem")
	return host, file == kind.CertName(host)
}
