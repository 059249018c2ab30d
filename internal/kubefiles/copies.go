package kubefiles

import (
	"path/filepath"

	"clustercerts/internal/certstore"
	"clustercerts/internal/host"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
)

func (in installer) repairRootConfig() error {
	change := in.change
	return in.EditKubeconfig(change.Path, nil, func(file *kubeconfig.File) error {
		contexts := file.Contexts()
		for _, repair := range change.Contexts {
			if repair.Index >= len(contexts) || contexts[repair.Index].UserName != repair.User {
				return host.ChangedMeanwhile(change.Path)
			}
			if repair.SetCA {
				contexts[repair.Index].SetCA(in.clusterCA())
			}
			if repair.CopyOf == "" {
				continue
			}
			path := in.seen.Credentials[repair.CopyOf].Path()
			data, _, _ := certstore.Read(path)
			original, err := kubeconfig.ParseCurrent(data)
			if err != nil {
				return host.ChangedMeanwhile(path)
			}
			embed := func(source kubeconfig.Source) kubeconfig.Source {
				return kubeconfig.Source{Data: source.Content(filepath.Dir(path))}
			}
			contexts[repair.Index].SetClient(embed(original.Cert()), embed(original.Key()))
		}
		return nil
	})
}

func (in installer) relink() error {
	original := in.seen.Credentials[kubepki.EtcdClientCert]
	return in.Edit(in.change.Path, func(store *certstore.Store, name string) error {
		if err := store.HardLink(name, original.Cert.Path); err != nil {
			return err
		}
		return store.HardLink(kubepki.PluginKeyFile, original.Key.Path)
	})
}
