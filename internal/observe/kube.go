package observe

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kube"
	"clustercerts/internal/pki"
	"clustercerts/internal/policy"
)

// Kube observes everything that Kubernetes' certificates depend on: the files, and the processes that hold them.
func Kube(paths inventory.KubePaths) (policy.KubeHost, error) {
	host, err := KubeFiles(paths)
	if err != nil {
		return host, err
	}
	host.Now, host.Addresses = time.Now(), DefaultAddresses()
	host.Hostname, _ = os.Hostname()
	for name := range host.Components {
		host.Components[name] = KubeProcess(kube.Component{Name: name, Paths: paths})
	}
	return host, nil
}

// KubeFiles is Kube without the processes and addresses.
func KubeFiles(paths inventory.KubePaths) (policy.KubeHost, error) {
	host := policy.KubeHost{
		Authorities: map[policy.KubeCA]policy.Pair{},
		Credentials: map[string]policy.KubeCredential{},
		Components:  map[string]policy.KubeProcess{},
		LocalProxy:  kube.HasLocalProxy(paths),
	}
	for _, name := range policy.KubeComponents {
		component := kube.Component{Name: name, Paths: paths}
		if _, running := component.Find(); running || component.Installed() {
			host.Components[name] = policy.KubeProcess{}
		}
	}
	if _, isControlPlane := host.Components[policy.APIServer]; isControlPlane {
		host.Kubeadm = kube.ReadKubeadm(paths)
	}
	var errs []error
	for _, ca := range policy.KubeCAs {
		pair, err := kubePair(filepath.Join(paths.CertDir, string(ca)))
		if errs = append(errs, err); pair.Cert.Exists {
			host.Authorities[ca] = pair
		}
	}
	settings := kube.ReadKubeletSettings(paths)
	joined := kube.Joined(paths, settings)
	if joined {
		host.Components[policy.Kubelet] = policy.KubeProcess{}
	}
	for _, kind := range policy.KubeKinds {
		credential, err := kubeCredential(kind, paths, settings)
		_, needed := host.Components[kind.NeededBy]
		needed = needed || kind.Name == policy.KubeletConf && joined
		if errs = append(errs, err); needed || credential.Cert.Exists || credential.Config != nil && credential.Config.Exists {
			host.Credentials[kind.Name] = credential
		}
	}
	var kubeletErr, rootErr, copiesErr error
	host.Kubelet, kubeletErr = kubeletState(settings)
	host.Kubelet.LocalAddresses = localAmong(pki.NamesOf(host.Credentials[policy.KubeletCert].Leaf()))
	if login := host.Credentials[policy.KubeletConf]; joined {
		staged, err := Key(certstore.Staged(host.Kubelet.IssuedPath()))
		login.Staged, errs = staged.ID, append(errs, err)
		host.Credentials[policy.KubeletConf] = login
	}
	host.RootConfig, rootErr = rootKubeconfig(paths.RootKubeconfig, slices.Collect(maps.Values(host.Credentials)))
	if _, holds := host.Credentials[policy.EtcdClientCert]; holds {
		host.PluginCopies, copiesErr = pluginCopies(paths.PluginDirs)
	}
	return host, cmp.Or(append(errs, kubeletErr, rootErr, copiesErr)...)
}

// KubeProcess observes a component's process, and the certificate that it serves.
func KubeProcess(component kube.Component) policy.KubeProcess {
	process, running := component.Find()
	if !running {
		return policy.KubeProcess{}
	}
	observed := policy.KubeProcess{PID: process.PID, Started: process.Started}
	for _, port := range component.Ports(process) {
		if port.CertFile != "" {
			observed.Serving = append(observed.Serving, kubeServing(component, port.Address, port.CertFile))
		}
	}
	return observed
}

func kubeServing(component kube.Component, address, path string) policy.KubeServing {
	file, fileErr := Cert(path)
	served, portErr := component.ServedSerial(address)
	serving := policy.KubeServing{Address: address, Path: path, Served: served, OnDisk: pki.Serial(file.Certs.Leaf())}
	if err := errors.Join(fileErr, portErr); err != nil {
		serving.Problem = err.Error()
	}
	return serving
}

func kubePair(stem string) (policy.Pair, error) { return Pair(stem+".crt", stem+".key") }

func kubeCredential(kind policy.KubeKind, paths inventory.KubePaths, kubelet kube.KubeletSettings) (policy.KubeCredential, error) {
	var pair policy.Pair
	var err error
	switch {
	case strings.HasSuffix(kind.Name, ".conf"):
		return Kubeconfig(filepath.Join(paths.ConfigDir, kind.Name))
	case kind.Name != policy.KubeletCert:
		pair, err = kubePair(filepath.Join(paths.CertDir, kind.Name))
	case kubelet.CertFile != "":
		pair, err = Pair(kubelet.CertFile, kubelet.KeyFile)
	}
	return policy.KubeCredential{Pair: pair}, err
}

func kubeletState(settings kube.KubeletSettings) (policy.KubeletState, error) {
	state := policy.KubeletState{NodeName: settings.NodeName, Rotates: settings.Rotates}
	link := filepath.Join(settings.CertDir, policy.KubeletCurrentLink)
	var pairErr, servingErr error
	state.Current, pairErr = Pair(link, link)
	if settings.CertFile == "" {
		var serving policy.CertFile
		serving, servingErr = Cert(filepath.Join(settings.CertDir, "kubelet-server-current.pem"))
		state.RotatingServing = &serving
	}
	return state, cmp.Or(pairErr, servingErr)
}

// localAmong reports no more than was asked for: under IPVS a host has the address of every service.
func localAmong(names pki.Names) pki.Names {
	return slices.DeleteFunc(names, func(name string) bool { return !kube.IsLocal(name) })
}

func pluginCopies(dirs []string) ([]policy.Pair, error) {
	var copies []policy.Pair
	for _, dir := range dirs {
		pair, err := Pair(filepath.Join(dir, policy.PluginCertFile), filepath.Join(dir, policy.PluginKeyFile))
		if err != nil {
			return nil, err
		}
		if pair.Cert.Exists {
			copies = append(copies, pair)
		}
	}
	return copies, nil
}

func sameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
