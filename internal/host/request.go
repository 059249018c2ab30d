package host

import (
	"crypto"
	"path/filepath"

	"clustercerts/internal/certstore"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
)

// Request returns what to send to a signer. It stages a new key where the issue keeps none, and touches no file in use.
func (e *Executor) Request(home Home, issue plan.Issue) (request signer.Request, err error) {
	key, _ := home.FindKey(issue.Keep)
	if issue.Keep == "" {
		key, err = e.newKey(home, issue.NewKey)
	} else if key == nil {
		err = ChangedMeanwhile(home.Key)
	}
	// Without the old key there is no endorsement, and the signer says so.
	if old := home.CurrentKey(); err == nil && issue.Holder != "" && old != nil {
		request.Endorsement, err = pki.Endorse(old, pki.KeyIDOf(key.Public()))
	}
	switch {
	case err != nil:
	case issue.Outside:
		held, _, _ := certstore.Read(certstore.Staged(home.Cert))
		request.Held, _ = pki.ParseCerts(held)
		request.CSR, err = pki.NewRequestFor(key, issue.Identity)
	default:
		request.CSR, err = pki.NewRequest(key)
	}
	return request, err
}

// newKey keeps a key of that kind that is staged already: another run may be about to install its certificate.
func (e *Executor) newKey(home Home, spec pki.KeySpec) (crypto.Signer, error) {
	if _, err := e.Lock(filepath.Dir(home.Key)); err != nil {
		return nil, err
	}
	if key := home.stagedKey(); key != nil && spec.Describes(key.Public()) {
		return key, nil
	}
	key, err := pki.NewKey(spec)
	if err != nil {
		return nil, err
	}
	return key, e.StageKey(home.Key, key)
}

// StageKey stores a key beside the one at path.
func (e *Executor) StageKey(path string, key crypto.Signer) error {
	encoded, err := pki.EncodeKey(key)
	if err != nil {
		return err
	}
	return e.Edit(path, func(store *certstore.Store, name string) error { return store.StageKey(name, encoded, e.SecretMode) })
}
