package apply

import (
	"crypto"
	"errors"
	"path/filepath"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
)

func (in installer) repairContexts() error {
	change := in.change
	return in.EditKubeconfig(change.Path, nil, func(file *kubeconfig.File) error {
		for _, repair := range change.Contexts {
			context, err := file.Context(repair.Context)
			if err != nil {
				return files.ChangedMeanwhile(change.Path)
			}
			if repair.CA != nil {
				context.SetCA(kubeconfig.Source{Data: repair.CA.PEM()})
			}
			if repair.CopyOf == "" {
				continue
			}
			path := in.seen.Credentials[repair.CopyOf].Path()
			data, _, _ := certstore.Read(path)
			original, err := kubeconfig.ParseContext(data, in.seen.Credentials[repair.CopyOf].Config.Context)
			if err != nil {
				return files.ChangedMeanwhile(path)
			}
			embed := func(source kubeconfig.Source) kubeconfig.Source {
				return kubeconfig.Source{Data: source.Content(filepath.Dir(path))}
			}
			context.SetClient(embed(original.Cert()), embed(original.Key()))
		}
		return nil
	})
}

func (in installer) relink() error {
	original := in.seen.Credentials[kubeplan.EtcdClientCert]
	return in.Edit(in.change.Path, func(store *certstore.Store, name string) error {
		if err := store.HardLink(name, original.Cert.Path); err != nil {
			return err
		}
		return store.HardLink(kubeplan.PluginKeyFile, original.Key.Path)
	})
}

// secretHome is where the new key of a Secret waits for its certificate.
func secretHome(work kubeplan.Work, change kubeplan.Change) files.Home {
	return caAt(filepath.Join(work.Paths.CertDir, filepath.Base(change.Path)+".crt"))
}

func (in installer) renewSecret(api kubelive.API) error {
	home, issue := secretHome(in.work, in.change), in.change.Issue
	roots := in.seen.Editions(issue.CA)
	pair, err := files.Delivery{Home: home, Issue: issue.Issue, Certs: in.certs, Roots: roots, Now: timeToJudge(in.work, *issue)}.Judge()
	if err != nil {
		return err
	}
	key, err := pki.EncodeKey(pair.PrivateKey.(crypto.Signer))
	if err == nil {
		err = api.RenewSecret(in.change.Path, issue.Replaces, in.certs, key)
	}
	return errors.Join(err, in.SettleKey(home))
}
