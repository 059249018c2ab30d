package observe

import (
	"cmp"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Kube observes everything that Kubernetes' certificates depend on: the files, and the processes that hold them.
func Kube(paths inventory.KubePaths) (kubeplan.Host, error) {
	components := kubelive.Components(paths)
	host, err := kubeFiles(components, paths, nil)
	if err != nil {
		return host, err
	}
	_, joined := host.Credentials[kubeplan.KubeletConf]
	_, runs := components[kubeplan.Kubelet].Find()
	expected := joined && (runs || kubelive.KubeletWanted())
	// A program that hangs costs seconds.
	names, processes := slices.Collect(maps.Keys(host.Components)), make([]state.KubeProcess, len(host.Components))
	var probes sync.WaitGroup
	for i, name := range names {
		probes.Go(func() {
			component := components[name]
			processes[i] = KubeProcess(component)
			if processes[i].Manifests = component.Pod().Files; !expected || !component.Installed() {
				return
			}
			if err := component.Works(); err != nil {
				processes[i].Fault = err.Error()
			}
		})
	}
	probes.Wait()
	for i, name := range names {
		host.Components[name] = processes[i]
	}
	host.Now, host.Addresses, host.Guests = time.Now(), DefaultAddresses(), guests(paths, host)
	host.Hostname, _ = os.Hostname()
	host.Asked = asked(host)
	return host, nil
}

// KubeFiles is Kube without the processes and addresses. It expects the files of the components that are installed, running or named.
func KubeFiles(paths inventory.KubePaths, named ...string) (kubeplan.Host, error) {
	return kubeFiles(kubelive.Components(paths), paths, named)
}

func kubeFiles(components map[string]kubelive.Component, paths inventory.KubePaths, named []string) (kubeplan.Host, error) {
	host := kubeplan.Host{
		Authorities: map[kubeplan.CA]state.Pair{},
		Credentials: map[string]state.Credential{},
		Components:  map[string]state.KubeProcess{},
		LocalProxy:  kubelive.HasLocalProxy(paths),
	}
	for name, component := range components {
		if _, runs := component.Find(); runs || slices.Contains(named, name) || component.Installed() {
			host.Components[name] = state.KubeProcess{}
		}
	}
	if _, isControlPlane := host.Components[kubeplan.APIServer]; isControlPlane {
		host.Kubeadm = kubelive.ReadKubeadm(components[kubeplan.APIServer])
	} else {
		host.BeforeKubeadm = !kubelive.KubeadmHasRun(paths)
	}
	var errs []error
	for _, ca := range kubeplan.CAs {
		pair, err := kubePair(filepath.Join(paths.CertDir, string(ca)))
		if errs = append(errs, err); pair.Cert.Exists {
			host.Authorities[ca] = pair
		}
	}
	var materialsErr error
	host.Materials, materialsErr = materials(paths.CertDir)
	settings := components[kubeplan.Kubelet].KubeletSettings()
	joined := kubelive.Joined(paths, settings)
	if joined {
		host.Components[kubeplan.Kubelet] = state.KubeProcess{}
	}
	for _, kind := range kubeplan.Kinds {
		credential, err := kubeCredential(kind, paths, settings, &host)
		_, needed := host.Components[kind.NeededBy]
		needed = needed || kind.Name == kubeplan.KubeletConf && joined
		if errs = append(errs, err); needed || credential.Cert.Exists || credential.Config != nil && credential.Config.Exists {
			host.Credentials[kind.Name] = credential
		}
	}
	var kubeletErr, rootErr, copiesErr error
	host.Kubelet, kubeletErr = kubeletState(settings)
	host.Kubelet.LocalAddresses = localAmong(pki.NamesOf(host.Credentials[kubeplan.KubeletCert].Leaf()))
	if serving := host.Kubelet.RotatingServing; serving != nil {
		host.Kubelet.LocalAddresses = localAmong(pki.NamesOf(serving.Certs.Leaf()))
	}
	if login := host.Credentials[kubeplan.KubeletConf]; joined {
		staged, err := Key(certstore.Staged(host.Kubelet.IssuedPath()))
		login.Staged, errs = staged.ID, append(errs, err)
		host.Credentials[kubeplan.KubeletConf] = login
	}
	errs, rootErr = append(errs, addNamed(&host, components, paths)), addRootKubeconfig(&host, paths.RootKubeconfig)
	if _, holds := host.Credentials[kubeplan.EtcdClientCert]; holds {
		host.PluginCopies, copiesErr = pluginCopies(paths.PluginDirs)
	}
	host.Temporary = temporaryFiles(paths, host)
	return host, cmp.Or(append(errs, kubeletErr, rootErr, copiesErr, materialsErr)...)
}

// homes are the directories that a run may write to.
func homes(paths inventory.KubePaths, host kubeplan.Host) []string {
	dirs := []string{
		paths.ConfigDir, paths.CertDir, filepath.Join(paths.CertDir, "etcd"), filepath.Dir(host.Kubelet.IssuedPath()),
		filepath.Dir(certstore.Resolved(paths.RootKubeconfig)),
	}
	for _, n := range host.Named {
		isKnown := slices.ContainsFunc(dirs, func(dir string) bool { return certstore.Same(dir, filepath.Dir(n.Holds)) })
		if n.IsElsewhere() && !isKnown && !host.IsEtcdsOwn(n) {
			dirs = append(dirs, filepath.Dir(n.Holds))
		}
	}
	return dirs
}

func temporaryFiles(paths inventory.KubePaths, host kubeplan.Host) (files []string) {
	for _, dir := range slices.Concat(homes(paths, host), paths.PluginDirs) {
		files = append(files, certstore.Temporary(dir)...)
	}
	return files
}

// KubeProcess observes a component's process, and the certificate that it serves.
func KubeProcess(component kubelive.Component) state.KubeProcess {
	process, running := component.Find()
	if !running {
		return state.KubeProcess{}
	}
	observed := state.KubeProcess{PID: process.PID, Started: process.Started}
	for _, port := range component.Ports(process) {
		if port.CertFile != "" {
			observed.Serving = append(observed.Serving, kubeServing(component, port.Address, port.CertFile))
		}
		if component.Name != kubeplan.APIServer {
			continue
		}
		if cert, err := component.Served(port.Address, kubelive.LoopbackName); err == nil && cert.VerifyHostname(kubelive.LoopbackName) == nil {
			observed.Memory = pki.Certs{cert}
		}
	}
	return observed
}

func kubeServing(component kubelive.Component, address, path string) state.KubeServing {
	file, fileErr := Cert(path)
	served, portErr := component.Served(address, "")
	serving := state.KubeServing{Address: address, Path: path, Served: pki.Serial(served), OnDisk: pki.Serial(file.Certs.Leaf())}
	if err := errors.Join(fileErr, portErr); err != nil {
		serving.Problem = err.Error()
	}
	return serving
}

func kubePair(stem string) (state.Pair, error) { return Pair(stem+".crt", stem+".key") }

func kubeCredential(kind kubeplan.Kind, paths inventory.KubePaths, kubelet kubelive.KubeletSettings,
	host *kubeplan.Host) (state.Credential, error) {
	var pair state.Pair
	var err error
	switch {
	case kind.Name == kubeplan.KubeletConf:
		return login(host, kind, kubelet.Kubeconfig)
	case kind.Form == rules.InKubeconfig:
		return login(host, kind, filepath.Join(paths.ConfigDir, kind.Name))
	case kind.Name != kubeplan.KubeletCert:
		pair, err = kubePair(filepath.Join(paths.CertDir, kind.Name))
	case kubelet.CertFile != "":
		pair, err = Pair(kubelet.CertFile, kubelet.KeyFile)
	}
	return state.Credential{Pair: pair}, err
}

func kubeletState(settings kubelive.KubeletSettings) (kubeplan.KubeletState, error) {
	seen := kubeplan.KubeletState{NodeName: settings.NodeName, Rotates: settings.Rotates}
	link := filepath.Join(settings.CertDir, kubeplan.KubeletCurrentLink)
	var pairErr, servingErr error
	seen.Current, pairErr = Pair(link, link)
	if settings.CertFile == "" {
		var serving state.CertFile
		serving, servingErr = Cert(filepath.Join(settings.CertDir, kubeplan.KubeletServingLink))
		seen.RotatingServing = &serving
	}
	return seen, cmp.Or(pairErr, servingErr)
}

// localAmong reports no more than was asked for: under IPVS a host has the address of every service.
func localAmong(names pki.Names) pki.Names {
	return slices.DeleteFunc(names, func(name string) bool { return !kubelive.IsLocal(name) })
}

func pluginCopies(dirs []string) ([]state.Pair, error) {
	var copies []state.Pair
	for _, dir := range dirs {
		pair, err := Pair(filepath.Join(dir, kubeplan.PluginCertFile), filepath.Join(dir, kubeplan.PluginKeyFile))
		if err != nil {
			return nil, err
		}
		if pair.Cert.Exists {
			copies = append(copies, pair)
		}
	}
	return copies, nil
}
