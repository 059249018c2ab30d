package kubefiles

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"clustercerts/internal/certstore"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Apply makes one change, and then sees that the files show it.
// Work.Changes lists a credential before its copies, and they must be made in that order.
func (w Work) Apply(change kubepki.Change, signed Signed) error {
	host, err := observe.KubeFiles(w.Paths)
	if err == nil && change.Issue != nil {
		err = host.CheckDelivery(change, signed[change.Name], w.Now)
	}
	if err != nil {
		return err
	}
	if err := write(host, change, signed); err != nil {
		return err
	}
	if host, err = observe.KubeFiles(w.Paths); err != nil {
		return err
	}
	return host.CheckApplied(change, signed[change.Name])
}

func write(host kubepki.Host, change kubepki.Change, signed Signed) error {
	switch change.Name {
	case kubepki.RootConfigName:
		return repairRootConfig(host, change)
	case kubepki.PluginCopyName:
		return relink(host.Credentials[kubepki.EtcdClientCert].Pair, filepath.Dir(change.Path))
	}
	for path, mode := range change.Modes {
		if err := os.Chmod(path, mode); err != nil {
			return err
		}
	}
	in := installer{host: host, change: change, credential: host.Credentials[change.Name], home: keyHomeOf(host, change.Name), certs: signed[change.Name]}
	for _, step := range []func() error{in.writeFiles, in.writeKubeconfig, in.settleStagedKey} {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

type installer struct {
	host       kubepki.Host
	change     kubepki.Change
	credential state.Credential
	home       keyHome
	certs      pki.Certs
}

// key is the one that the new certificate is for.
func (in installer) key() ([]byte, error) {
	key := in.home.find(pki.KeyIDOf(in.certs.Leaf().PublicKey))
	if key == nil {
		return nil, changedMeanwhile(in.home.path)
	}
	return pki.EncodeKey(key)
}

// writeFiles installs a certificate that no kubeconfig embeds.
func (in installer) writeFiles() error {
	if in.change.Issue == nil || in.home.embedded {
		return nil
	}
	certPath := in.credential.Cert.Path
	if in.change.Name == kubepki.KubeletConf {
		certPath = in.home.path
	}
	return locked(certPath, func(store *certstore.Store, name string) error {
		key, err := in.key()
		if err != nil {
			return err
		}
		if certPath != in.home.path {
			return store.Write(name, in.certs.PEM(), publicMode) // A new key follows in settleStagedKey.
		}
		if err := store.Write(name, slices.Concat(in.certs.PEM(), key), secretMode); err != nil || in.change.Name != kubepki.KubeletConf {
			return err
		}
		return store.Symlink(kubepki.KubeletCurrentLink, certPath)
	})
}

func (in installer) writeKubeconfig() error {
	embeds := in.change.Issue != nil && in.home.embedded
	if !embeds && !in.change.SetCA && !in.change.UseCurrent {
		return nil
	}
	open := kubeconfig.Parse
	if in.change.Server != "" {
		open = func([]byte) (*kubeconfig.File, error) {
			return kubeconfig.New(in.change.Server, in.change.User)
		}
	}
	return editKubeconfig(in.credential.Path(), open, func(file *kubeconfig.File) error {
		context, err := file.Current()
		if err != nil {
			return changedMeanwhile(in.credential.Path())
		}
		if in.change.SetCA {
			context.SetCA(clusterCA(in.host))
		}
		if link := (kubeconfig.Source{Path: in.host.Kubelet.Current.Cert.Path}); in.change.UseCurrent {
			context.SetClient(link, link)
		}
		if !embeds {
			return nil
		}
		key, err := in.key()
		context.SetClient(kubeconfig.Source{Data: in.certs.PEM()}, kubeconfig.Source{Data: key})
		return err
	})
}

// settleStagedKey puts the staged key in place if the certificate on disk needs it, and otherwise drops it.
func (in installer) settleStagedKey() error {
	if in.home.staged() == nil {
		return nil
	}
	return locked(in.home.path, func(store *certstore.Store, name string) error {
		if !in.home.embedded && in.change.Name != kubepki.KubeletConf {
			pair, err := observe.Pair(in.credential.Cert.Path, in.home.path)
			if err != nil {
				return err
			}
			if pair.Interrupted() {
				return store.CommitKey(name)
			}
		}
		return store.Discard(filepath.Base(certstore.Staged(name)))
	})
}

func clusterCA(host kubepki.Host) kubeconfig.Source {
	return kubeconfig.Source{Data: host.Authorities[kubepki.ClusterCA].Cert.Certs.PEM()}
}

// editKubeconfig follows a link: people keep their kubeconfig elsewhere on purpose.
func editKubeconfig(path string, open func([]byte) (*kubeconfig.File, error), edit func(*kubeconfig.File) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	return locked(path, func(store *certstore.Store, name string) error {
		data, _, err := certstore.Read(path)
		if err != nil {
			return err
		}
		file, err := open(data)
		if err != nil {
			return changedMeanwhile(path)
		}
		if err := edit(file); err != nil {
			return err
		}
		if data, err = file.Bytes(); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return store.Write(name, data, secretMode)
	})
}
