package observe

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// addNamed finds out what each file is that the host's programs are started with, and reads those that are not kubeadm's.
func addNamed(host *kubeplan.Host, components map[string]kubelive.Component, paths inventory.KubePaths) error {
	credentials, materials := map[string]string{}, map[string]string{}
	for id, credential := range host.Credentials {
		credentials[certstore.Resolved(credential.Path())] = id
	}
	for _, file := range []string{kubeplan.AccountKeyFile, kubeplan.AccountPublicFile} {
		materials[certstore.Resolved(filepath.Join(paths.CertDir, file))] = file
	}
	for _, ca := range kubeplan.CAs {
		for _, file := range []string{kubeplan.CertFile(ca), kubeplan.KeyFile(ca)} {
			materials[certstore.Resolved(filepath.Join(paths.CertDir, file))] = file
		}
	}
	holds := func(known map[string]string, file string) string {
		return cmp.Or(known[certstore.Resolved(file)], certstore.Resolved(file))
	}
	var errs []error
	for _, name := range kubeplan.Components {
		_, isPresent := host.Components[name]
		if _, joined := host.Credentials[kubeplan.KubeletConf]; !isPresent || name == kubeplan.Kubelet && !joined {
			continue
		}
		for _, n := range components[name].Named() {
			switch part := n.Flag().Part; {
			case part.IsCredential():
				n.Holds = holds(credentials, n.Path)
				errs = append(errs, addCredential(host, &n))
			case part != kubeplan.Configures:
				n.Holds = holds(materials, n.Path)
				errs = append(errs, addMaterial(host, n.Holds, part))
			}
			if n.Flag().Part == kubeplan.Signs && n.KeyPath != "" {
				n.KeyHolds = holds(materials, n.KeyPath)
				errs = append(errs, addMaterial(host, n.KeyHolds, kubeplan.Signs))
			}
			host.Named = append(host.Named, n)
		}
	}
	return cmp.Or(errs...)
}

func addCredential(host *kubeplan.Host, n *kubeplan.Named) (err error) {
	credential, isKnown := host.Credentials[n.Holds]
	switch isPair := n.Flag().Part != kubeplan.Kubeconfig; {
	case isPair && (!isKnown || n.KeyPath != "" && certstore.Resolved(n.KeyPath) != certstore.Resolved(credential.Key.Path)):
		credential.Pair, err = Pair(cmp.Or(credential.Cert.Path, n.Holds), certstore.Resolved(cmp.Or(n.KeyPath, n.Path)))
	case !isPair && !isKnown:
		credential, err = login(host, n.Kind(), n.Holds)
	}
	for _, ca := range kubeplan.CAs {
		if n.Issuer != n.Flag().CA && credential.Cert.Certs.Issuer(host.Editions(ca)) != nil {
			n.Issuer = ca
		}
	}
	for id, other := range host.Credentials {
		if n.IsTheirs() && id != n.Holds && certstore.Resolved(other.Key.Path) == credential.Key.Path {
			n.KeyHolds = id
		}
	}
	host.Credentials[n.Holds] = credential
	return err
}

func addMaterial(host *kubeplan.Host, path string, part kubeplan.Part) error {
	if !filepath.IsAbs(path) {
		return nil
	}
	file, data, err := File(path)
	if !file.Exists {
		return err
	}
	material := host.Materials[path]
	if key, unusable := pki.ParseKey(data); unusable == nil {
		material.Key = pki.KeyIDOf(key.Public())
	}
	if material.Modified = file.Modified; part != kubeplan.AdmitsTokens {
		material.Certs, _ = pki.ParseCerts(data)
	} else if material.Key == "" {
		material.Public = publicKeys(data)
	}
	host.Materials[path] = material
	return nil
}

// guests are the static pods that use one of the host's credentials, and are no component.
func guests(paths inventory.KubePaths, host kubeplan.Host) (all []kubeplan.Guest) {
	for _, pod := range kubelive.Pods(paths) {
		guest := kubeplan.Guest{Manifest: pod.Files[len(pod.Files)-1]}
		isIts := func(process state.KubeProcess) bool { return slices.Contains(process.Manifests, guest.Manifest) }
		if slices.ContainsFunc(slices.Collect(maps.Values(host.Components)), isIts) {
			continue
		}
		for _, id := range slices.Sorted(maps.Keys(host.Credentials)) {
			if pod.Uses(host.Credentials[id].Path()) {
				guest.Files = append(guest.Files, id)
			}
		}
		if len(guest.Files) == 0 {
			continue
		}
		// An image's entry point is not in the manifest.
		processes := service.Named(pod.Program)
		if i := slices.IndexFunc(processes, pod.Runs); i >= 0 || len(processes) == 1 {
			guest.Started = processes[max(i, 0)].Started
		}
		all = append(all, guest)
	}
	return all
}
