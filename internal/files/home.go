package files

import (
	"cmp"
	"crypto"
	"crypto/tls"
	"path/filepath"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
)

// Home is where a certificate and its key are kept: two files, one file for both, or a kubeconfig that embeds them.
// A new key waits beside Key, under a hidden name, until its certificate is in place.
type Home struct {
	Cert, Key string
	Embedded  bool
	// Context is the kubeconfig's, where it is not the current one.
	Context string
	// Rebuild, if set, makes the kubeconfig anew. Amend makes further changes to it in the same write.
	Rebuild func() (*kubeconfig.File, error)
	Amend   func(kubeconfig.Context)
}

// read returns nothing for a file that is absent or unusable.
func (h Home) read() (cert, key []byte, err error) {
	cert, _, certErr := certstore.Read(h.Cert)
	key, _, keyErr := certstore.Read(h.Key)
	if h.Embedded {
		context, unusable := kubeconfig.ParseContext(key, h.Context)
		if cert, key = nil, nil; unusable == nil {
			cert, key = context.Cert().Content(filepath.Dir(h.Key)), context.Key().Content(filepath.Dir(h.Key))
		}
	}
	return cert, key, cmp.Or(certErr, keyErr)
}

// Load returns the pair as a program would load it.
func (h Home) Load() (tls.Certificate, error) {
	cert, key, err := h.read()
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}

// CurrentKey is nil for a key that cannot be used.
func (h Home) CurrentKey() crypto.Signer {
	_, data, _ := h.read()
	key, _ := pki.ParseKey(data)
	return key
}

func (h Home) stagedKey() crypto.Signer {
	key, _ := certstore.Key(certstore.Staged(h.Key))
	return key
}

// FindKey returns the staged or the current key if it has this ID, or nil.
func (h Home) FindKey(id pki.KeyID) (key crypto.Signer, staged bool) {
	for i, key := range []crypto.Signer{h.stagedKey(), h.CurrentKey()} {
		if key != nil && pki.KeyIDOf(key.Public()) == id {
			return key, i == 0
		}
	}
	return nil, false
}
