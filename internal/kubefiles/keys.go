// Package kubefiles carries out the changes that kubepki orders for Kubernetes' files.
//
// It finds every file again by its credential's name, and installs a certificate only beside
// the key that it is for. It never writes a CA's files or the service account key.
package kubefiles

import (
	"crypto"
	"fmt"
	"path/filepath"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
)

// The modes of new files, as kubeadm sets them.
const (
	secretMode = 0o600
	publicMode = 0o644
)

// Work is one host's changes.
type Work struct {
	Paths   inventory.KubePaths
	Changes []kubepki.Change
	// Now is the cluster's time, by which a new certificate is judged.
	Now time.Time
}

// Requests holds a host's signing requests, by the name of their credential.
type Requests map[string][]byte

// Signed holds a host's new certificates, by the name of their credential.
type Signed map[string]pki.Certs

// Requests makes a signing request for each certificate to be issued, staging a new key where one is needed.
func (w Work) Requests() (Requests, error) {
	host, err := observe.KubeFiles(w.Paths)
	if err != nil {
		return nil, err
	}
	requests := Requests{}
	for _, change := range w.Changes {
		if change.Issue == nil {
			continue
		}
		home := keyHomeOf(host, change.Name)
		key := home.find(change.Issue.Keep)
		if change.Issue.Keep == "" {
			key, err = home.stage(change.Issue.NewKey)
		} else if key == nil {
			err = changedMeanwhile(home.path)
		}
		if err == nil {
			requests[change.Name], err = pki.NewRequest(key)
		}
		if err != nil {
			return nil, err
		}
	}
	return requests, nil
}

// keyHome is the file that holds a credential's key, or will.
type keyHome struct {
	path string
	// embedded is set when that is a kubeconfig.
	embedded bool
}

func keyHomeOf(host kubepki.Host, name string) keyHome {
	credential := host.Credentials[name]
	if name == kubepki.KubeletConf {
		return keyHome{path: host.Kubelet.IssuedPath()}
	}
	return keyHome{path: credential.Key.Path, embedded: credential.Config != nil && !credential.Config.Refers}
}

// current is nil for a key that cannot be used.
func (h keyHome) current() crypto.Signer {
	data, _, _ := certstore.Read(h.path)
	if h.embedded {
		context, err := kubeconfig.ParseCurrent(data)
		if err != nil {
			return nil
		}
		data = observe.Content(context.Key(), filepath.Dir(h.path))
	}
	key, _ := pki.ParseKey(data)
	return key
}

func (h keyHome) staged() crypto.Signer { return keyHome{path: certstore.Staged(h.path)}.current() }

func (h keyHome) find(id pki.KeyID) crypto.Signer {
	for _, key := range []crypto.Signer{h.current(), h.staged()} {
		if key != nil && pki.KeyIDOf(key.Public()) == id {
			return key
		}
	}
	return nil
}

// stage keeps a key that is staged already: another run may be about to install its certificate.
func (h keyHome) stage(spec pki.KeySpec) (key crypto.Signer, err error) {
	err = locked(h.path, func(store *certstore.Store, name string) error {
		if key = h.staged(); key != nil {
			return nil
		}
		if key, err = pki.NewKey(spec); err != nil {
			return err
		}
		encoded, err := pki.EncodeKey(key)
		if err != nil {
			return err
		}
		return store.StageKey(name, encoded, secretMode)
	})
	return key, err
}

// locked runs edit with the file's directory locked.
func locked(path string, edit func(store *certstore.Store, name string) error) error {
	if !filepath.IsAbs(path) {
		return changedMeanwhile("a credential")
	}
	store, err := certstore.Open(filepath.Dir(path), certstore.Self)
	if err != nil {
		return err
	}
	defer store.Close()
	return edit(store, filepath.Base(path))
}

func changedMeanwhile(what string) error {
	return fmt.Errorf("%s changed during this run\nhint: run again", what)
}
