package kubefiles

import (
	"path/filepath"

	"clustercerts/internal/certstore"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/state"
)

func repairRootConfig(host kubepki.Host, change kubepki.Change) error {
	return editKubeconfig(change.Path, kubeconfig.Parse, func(file *kubeconfig.File) error {
		contexts := file.Contexts()
		for _, repair := range change.Contexts {
			if repair.Index >= len(contexts) || contexts[repair.Index].UserName != repair.User {
				return changedMeanwhile(change.Path)
			}
			if repair.SetCA {
				contexts[repair.Index].SetCA(clusterCA(host))
			}
			if repair.CopyOf == "" {
				continue
			}
			path := host.Credentials[repair.CopyOf].Path()
			data, _, _ := certstore.Read(path)
			original, err := kubeconfig.ParseCurrent(data)
			if err != nil {
				return changedMeanwhile(path)
			}
			embed := func(source kubeconfig.Source) kubeconfig.Source {
				return kubeconfig.Source{Data: observe.Content(source, filepath.Dir(path))}
			}
			contexts[repair.Index].SetClient(embed(original.Cert()), embed(original.Key()))
		}
		return nil
	})
}

func relink(original state.Pair, dir string) error {
	return locked(filepath.Join(dir, kubepki.PluginCertFile), func(store *certstore.Store, name string) error {
		if err := store.HardLink(name, original.Cert.Path); err != nil {
			return err
		}
		return store.HardLink(kubepki.PluginKeyFile, original.Key.Path)
	})
}
