package kubefiles

import (
	"crypto"
	"errors"
	"path/filepath"

	"clustercerts/internal/certstore"
	"clustercerts/internal/host"
	"clustercerts/internal/kube"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
)

func (in installer) repairContexts() error {
	change := in.change
	return in.EditKubeconfig(change.Path, nil, func(file *kubeconfig.File) error {
		for _, repair := range change.Contexts {
			context, err := file.Context(repair.Context)
			if err != nil {
				return host.ChangedMeanwhile(change.Path)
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
				return host.ChangedMeanwhile(path)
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
	original := in.seen.Credentials[kubepki.EtcdClientCert]
	return in.Edit(in.change.Path, func(store *certstore.Store, name string) error {
		if err := store.HardLink(name, original.Cert.Path); err != nil {
			return err
		}
		return store.HardLink(kubepki.PluginKeyFile, original.Key.Path)
	})
}

// secretHome is where the new key of a Secret waits for its certificate.
func secretHome(work kubepki.Work, change kubepki.Change) host.Home {
	return caAt(filepath.Join(work.Paths.CertDir, filepath.Base(change.Path)+".crt"))
}

func (in installer) renewSecret(api kube.API) error {
	home, issue := secretHome(in.work, in.change), in.change.Issue
	roots := in.seen.Editions(issue.CA)
	pair, err := host.Delivery{Home: home, Issue: issue.Issue, Certs: in.certs, Roots: roots, Now: timeToJudge(in.work, *issue)}.Judge()
	if err != nil {
		return err
	}
	key, err := pki.EncodeKey(pair.PrivateKey.(crypto.Signer))
	if err == nil {
		err = api.RenewSecret(in.change.Path, issue.Replaces, in.certs, key)
	}
	return errors.Join(err, in.SettleKey(home))
}
