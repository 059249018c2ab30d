package files

import (
	"crypto"
	"fmt"
	"path/filepath"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

// Prove returns what to send to a signer for one certificate.
// It stages a new key where the issue keeps none, and touches no file in use.
func (e *Executor) Prove(home Home, issue rules.Issue) (proof signer.Proof, err error) {
	key, _ := home.FindKey(issue.Keep)
	if issue.Keep == "" {
		key, err = e.newKey(home, issue.NewKey)
	} else if key == nil {
		err = ChangedMeanwhile(home.Key)
	}
	// Without the old key there is no endorsement, and the signer says so.
	if old := home.CurrentKey(); err == nil && issue.Holder != "" && old != nil {
		proof.Endorsement, err = pki.Endorse(old, pki.KeyIDOf(key.Public()))
	}
	switch {
	case err != nil:
	case issue.Outside:
		held, _, _ := certstore.Read(certstore.Staged(home.Cert))
		proof.Held, _ = pki.ParseCerts(held)
		proof.CSR, err = pki.NewRequestFor(key, issue.Identity)
	default:
		proof.CSR, err = pki.NewRequest(key)
	}
	return proof, err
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

// sealKeyFile is the name under which a host stages the one-time key that CAs' keys are sealed to.
const sealKeyFile = "seal.key"

// SealKeyPath is where that key waits in the directory.
func SealKeyPath(dir string) string { return certstore.Staged(filepath.Join(dir, sealKeyFile)) }

// Recipient keeps a one-time key that is there already: another run may be sealing to it.
func (e *Executor) Recipient(dir string) ([]byte, error) {
	store, err := e.Lock(dir)
	if err != nil {
		return nil, err
	}
	key, _, err := certstore.Read(SealKeyPath(dir))
	if _, unusable := pki.Recipient(key); err == nil && unusable != nil {
		if key, err = pki.NewSealKey(); err == nil {
			err = store.StageKey(sealKeyFile, key, 0o600)
		}
	}
	if err != nil {
		return nil, err
	}
	return pki.Recipient(key)
}

// SigningKey returns a key from this host's own files, or else from the delivery.
func SigningKey(dir string, files []string, id pki.KeyID, delivery signer.Delivery) (crypto.Signer, error) {
	if key, err := signer.FindKey(files, id); key != nil || err != nil {
		return key, err
	}
	sealKey, _, err := certstore.Read(SealKeyPath(dir))
	if key, _ := pki.Unseal(delivery.Sealed[id], sealKey); err != nil || key != nil && pki.KeyIDOf(key.Public()) == id {
		return key, err
	}
	return nil, fmt.Errorf("no key was delivered for %s\nhint: see the warnings of the signing task, and run again", dir)
}
