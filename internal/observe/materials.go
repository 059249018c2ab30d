package observe

import (
	"crypto"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"

	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func materials(certDir string) (map[string]kubeplan.Material, error) {
	all := map[string]kubeplan.Material{}
	for _, name := range kubeplan.MaterialFiles() {
		file, data, err := File(filepath.Join(certDir, name))
		if err != nil {
			return all, err
		}
		if !file.Exists {
			continue
		}
		material := kubeplan.Material{Modified: file.Modified}
		switch filepath.Ext(name) {
		case ".crt":
			material.Certs, _ = pki.ParseCerts(data)
		case ".key":
			if key, unusable := pki.ParseKey(data); unusable == nil {
				material.Key = pki.KeyIDOf(key.Public())
			}
		case ".pub":
			material.Public = publicKeys(data)
		case ".txt":
			material.Ledger = state.ParseLedger(string(data))
		case ".json":
			if err := json.Unmarshal(data, &material.Rotation); err != nil {
				return all, fmt.Errorf("%s is damaged: %w\nhint: copy it from another control plane", file.Path, err)
			}
		}
		all[name] = material
	}
	return all, nil
}

func publicKeys(data []byte) (ids []pki.KeyID) {
	for _, key := range pki.ParsePublicKeys(data) {
		ids = append(ids, pki.KeyIDOf(key))
	}
	return ids
}

// Keyring holds private keys. It stays on its host.
type Keyring map[pki.KeyID]crypto.Signer

// ReadKeyring has the keys in the files, and in the kubeconfigs among them. It passes over what cannot be read.
func ReadKeyring(paths ...string) Keyring {
	ring := Keyring{}
	for _, path := range paths {
		data, _, _ := certstore.Read(path)
		texts := [][]byte{data}
		if file, err := kubeconfig.Parse(data); err == nil {
			for _, context := range file.Contexts() {
				texts = append(texts, context.Key().Data)
			}
		}
		for _, text := range texts {
			if key, err := pki.ParseKey(text); err == nil {
				ring[pki.KeyIDOf(key.Public())] = key
			}
		}
	}
	return ring
}

// SigningKeys are the keys of the CAs and of the service accounts, and of their successors.
func SigningKeys(certDir string) Keyring { return ReadKeyring(SigningKeyFiles(certDir)...) }

// AllSigningKeys adds those in the backups.
func AllSigningKeys(certDir string) Keyring {
	return ReadKeyring(slices.Concat(SigningKeyFiles(certDir), certstore.Backups("*[cs]a.key", certDir, filepath.Join(certDir, "etcd")))...)
}

// SigningKeyFiles are where those are kept.
func SigningKeyFiles(certDir string) []string {
	files := kubeplan.KeyFiles()
	for i, name := range files {
		files[i] = filepath.Join(certDir, name)
	}
	return files
}
