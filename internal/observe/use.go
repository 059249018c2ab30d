package observe

import (
	"context"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Where network plugins keep a kubeconfig for their program on the host.
var pluginLoginPatterns = []string{"/etc/cni/net.d/*kubeconfig*", "/etc/cni/net.d/*/*kubeconfig*", "/var/lib/kube-router/kubeconfig"}

// KubeUse observes who trusts the host's CAs and who relies on them. One control plane also reads the API's objects.
func KubeUse(ctx context.Context, paths inventory.KubePaths, host kubeplan.Host, withObjects bool) kubeplan.Use {
	use := kubeplan.Use{
		Tokens: tokenFiles(paths.KubeletDir), Plugins: pluginLogins(), Backups: backedUpKeys(paths, host),
		Servers: map[string]kubeplan.Acceptance{},
	}
	if file, data, _ := File(filepath.Join(paths.ConfigDir, "cluster-info-discovery-kubeconfig.yaml")); file.Exists {
		if certs, _ := pki.ParseCerts(kubelive.DiscoveryCA(data)); len(certs) > 0 {
			use.Discovery = &state.CertFile{File: file, Certs: certs}
		}
	}
	for _, copied := range host.PluginCopies {
		file, _ := Cert(filepath.Join(filepath.Dir(copied.Cert.Path), kubeplan.PluginCAFile))
		if file.Exists && copied.Leaf() != nil && copied.Leaf().Subject.CommonName == kubeplan.KindNamed(kubeplan.EtcdClientCert).CommonName {
			use.PluginCAs = append(use.PluginCAs, file)
		}
	}
	if _, isControlPlane := host.Components[kubeplan.APIServer]; !isControlPlane {
		return use
	}
	use.Timer, use.JoinSecrets = kubelive.ObserveKubesprayTimer(ctx), kubelive.JoinSecrets(paths)
	trial := kubelive.NewTrial(paths, host, AllSigningKeys(paths.CertDir))
	use.Servers = trial.Rotation(ctx)
	if withObjects {
		use.Objects = objects(paths, func(api kubelive.API) (kubeplan.Objects, error) { return api.Objects(host, paths.PluginDirs) })
	}
	return use
}

// Holders is the part of a control plane's objects that the audit judges.
func Holders(paths inventory.KubePaths, host kubeplan.Host) *kubeplan.Objects {
	return objects(paths, func(api kubelive.API) (kubeplan.Objects, error) {
		found, err := api.Holders(host)
		return kubeplan.Objects{Holders: found.Holders, Typha: found.Typha}, err
	})
}

// objects first asks whether the server is ready: without etcd, each list would hang.
func objects(paths inventory.KubePaths, read func(kubelive.API) (kubeplan.Objects, error)) *kubeplan.Objects {
	var found kubeplan.Objects
	api, err := kubelive.LocalAPI(paths)
	if err == nil {
		err = kubelive.Component{Name: kubeplan.APIServer, Paths: paths}.Ready()
	}
	if err == nil {
		found, err = read(api)
	}
	if err != nil {
		return &kubeplan.Objects{Problem: err.Error()}
	}
	return &found
}

// tokenFiles looks through the pods' projected volumes. It keeps no token, only the name of its key.
func tokenFiles(kubeletDir string) map[pki.KeyID]kubeplan.TokenFiles {
	found := map[pki.KeyID]kubeplan.TokenFiles{}
	volumes, _ := filepath.Glob(filepath.Join(kubeletDir, "pods/*/volumes/kubernetes.io~projected/*/..data"))
	for _, volume := range volumes {
		_ = fs.WalkDir(os.DirFS(volume), ".", func(name string, _ fs.DirEntry, _ error) error {
			// A pod may end at any moment, so what cannot be read is gone.
			data, info, err := certstore.Read(filepath.Join(volume, name))
			if key := pki.TokenKey(data); err == nil && key != "" {
				files := found[key]
				if files.Count++; info.ModTime().After(files.Newest) {
					files.Example, files.Newest = filepath.Join(filepath.Dir(volume), name), info.ModTime()
				}
				found[key] = files
			}
			return nil
		})
	}
	return found
}

func pluginLogins() []kubeplan.PluginLogin {
	var logins []kubeplan.PluginLogin
	for _, pattern := range pluginLoginPatterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			data, _, _ := certstore.Read(path)
			if context, err := kubeconfig.ParseCurrent(data); err == nil {
				login := kubeplan.PluginLogin{Path: path, TokenKey: pki.TokenKey([]byte(context.Token()))}
				login.CA, _ = pki.ParseCerts(context.CA().Content(filepath.Dir(path)))
				login.Client, _ = pki.ParseCerts(context.Cert().Content(filepath.Dir(path)))
				logins = append(logins, login)
			}
		}
	}
	return logins
}

func backedUpKeys(paths inventory.KubePaths, host kubeplan.Host) map[string][]pki.KeyID {
	keys := map[string][]pki.KeyID{}
	for _, path := range certstore.Backups("*", homes(paths, host)...) {
		if ring := ReadKeyring(path); len(ring) > 0 {
			keys[path] = slices.Sorted(maps.Keys(ring))
		}
	}
	return keys
}
