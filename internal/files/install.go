package files

import (
	"crypto/tls"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Delivery is a signed certificate on its way into its home.
type Delivery struct {
	Home  Home
	Issue rules.Issue
	// Certs are the leaf and its chain. They must verify under Roots at Now, which is the cluster's time.
	Certs, Roots pki.Certs
	Now          time.Time
}

// Judge returns the new pair, or why it must not be installed. It comes first, because a leaf is live the moment it is written.
func (d Delivery) Judge() (tls.Certificate, error) {
	if len(d.Certs) == 0 {
		return tls.Certificate{}, fmt.Errorf("no certificate was signed for %s\nhint: see the warnings of the signing task", d.Home.Cert)
	}
	key, _ := d.Home.FindKey(pki.KeyIDOf(d.Certs.Leaf().PublicKey))
	if key == nil {
		return tls.Certificate{}, ChangedMeanwhile(d.Home.Key)
	}
	if err := d.Issue.Judge(d.Certs, d.Roots, d.Now); err != nil {
		return tls.Certificate{}, finding.Refuse(finding.BadDelivery,
			"run again; if this repeats, see whether the CA allows these names and usages",
			"refusing to install the certificate that was signed for %s: %v", d.Home.Cert, err)
	}
	return tls.Certificate{Certificate: d.Certs.DER(), PrivateKey: key, Leaf: d.Certs.Leaf()}, nil
}

// Install judges the delivery, puts it in place with its key, and reads both back.
func (e *Executor) Install(d Delivery) error {
	if _, err := e.Lock(filepath.Dir(d.Home.Key)); err != nil {
		return err
	}
	if _, err := d.Judge(); err != nil {
		return err
	}
	if err := e.write(d.Home, d.Certs); err != nil {
		return err
	}
	if now, err := d.Home.Load(); err != nil || !now.Leaf.Equal(d.Certs.Leaf()) {
		return Overwritten(d.Home.Cert)
	}
	return nil
}

// Overwritten is the error for a file that does not show the change that was just made.
func Overwritten(path string) error {
	return fmt.Errorf("%s does not hold what was just written to it\nhint: stop whatever else writes there, then run again", path)
}

func (e *Executor) write(home Home, certs pki.Certs) error {
	key, staged := home.FindKey(pki.KeyIDOf(certs.Leaf().PublicKey))
	if home.Cert != home.Key {
		return e.writePair(home, certs.PEM(), staged)
	}
	encoded, err := pki.EncodeKey(key)
	if err != nil {
		return err
	}
	if !home.Embedded {
		return e.Edit(home.Cert, func(store *certstore.Store, name string) error {
			return store.Write(name, slices.Concat(certs.PEM(), encoded), e.SecretMode)
		})
	}
	return e.EditContext(home, func(context kubeconfig.Context) {
		context.SetClient(kubeconfig.Source{Data: certs.PEM()}, kubeconfig.Source{Data: encoded})
	})
}

// writePair puts the certificate first. A run killed before the key leaves a pair that the next one recognises.
func (e *Executor) writePair(home Home, cert []byte, keyIsStaged bool) error {
	return e.Edit(home.Cert, func(store *certstore.Store, name string) error {
		if keyIsStaged && filepath.Dir(home.Cert) == filepath.Dir(home.Key) {
			return store.WriteWithStagedKey(name, cert, e.PublicMode, filepath.Base(home.Key))
		}
		if err := store.Write(name, cert, e.PublicMode); err != nil || !keyIsStaged {
			return err
		}
		return e.Edit(home.Key, (*certstore.Store).CommitKey)
	})
}

// EditContext changes the context of the kubeconfig at home, with the home's own amendments.
func (e *Executor) EditContext(home Home, edit func(kubeconfig.Context)) error {
	return e.EditKubeconfig(home.Cert, home.Rebuild, func(file *kubeconfig.File) error {
		context, err := file.Context(home.Context)
		if err != nil {
			return ChangedMeanwhile(home.Cert)
		}
		if home.Amend != nil {
			home.Amend(context)
		}
		edit(context)
		return nil
	})
}

// SettleKey puts the staged key in place if the certificate on disk needs it, and otherwise drops it.
func (e *Executor) SettleKey(home Home) error {
	staged := home.stagedKey()
	if staged == nil {
		return nil
	}
	return e.Edit(home.Key, func(store *certstore.Store, name string) error {
		data, _, err := home.read()
		if err != nil {
			return err
		}
		if certs, _ := pki.ParseCerts(data); home.Cert != home.Key && pki.KeyIDOf(staged.Public()).Fits(certs.Leaf()) {
			return store.CommitKey(name)
		}
		return store.Discard(filepath.Base(certstore.Staged(name)))
	})
}

// Keep remembers a pair of files, and returns what puts them back.
func (e *Executor) Keep(home Home) (restore func() error, err error) {
	cert, key, err := home.read()
	return func() error {
		stage := func(store *certstore.Store, name string) error { return store.StageKey(name, key, e.SecretMode) }
		if err := e.Edit(home.Key, stage); err != nil {
			return err
		}
		return e.writePair(home, cert, true)
	}, err
}
