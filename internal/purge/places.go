package purge

import (
	"path/filepath"

	"clustercerts/internal/audit"
	etcdapply "clustercerts/internal/etcd/apply"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/observe"
)

// On is this machine, as far as its variables tell.
func On(s audit.Settings) Host {
	h := Host{BinDir: s.Etcd.BinDir, BackupPrefix: s.Etcd.BackupPrefix, EtcdDir: s.Etcd.CertDir}
	if s.Kube.InCluster() {
		h.KubeDir = s.Kube.Paths().CertDir
	}
	return h
}

// Widened also has the directories of the declared clients, and of the files that Kubernetes' programs name.
func (h Host) Widened(s audit.Settings, clients []inventory.EtcdClient) Host {
	h.Dirs = []string{etcdapply.TrustStoreDir()}
	for _, client := range clients {
		if client.Host == s.Etcd.Name {
			h.Dirs = append(h.Dirs, client.Dir)
		}
	}
	if !s.Kube.InCluster() {
		return h
	}
	paths := s.Kube.Paths()
	h.Marks = []string{kubeplan.AskedFile}
	h.Dirs = append(h.Dirs, paths.ConfigDir, filepath.Join(paths.CertDir, "etcd"), filepath.Join(paths.KubeletDir, "pki"))
	h.Dirs = append(h.Dirs, paths.PluginDirs...)
	// A host on which Kubernetes is damaged or gone is purged all the same.
	seen, _ := observe.Kube(paths)
	h.InUse = []string{paths.RootKubeconfig, seen.Kubelet.Current.Cert.Path}
	for _, named := range seen.Named {
		h.InUse = append(h.InUse, named.Path, named.KeyPath)
	}
	for _, credential := range seen.Credentials {
		h.InUse = append(h.InUse, credential.Cert.Path, credential.Key.Path)
	}
	return h
}
