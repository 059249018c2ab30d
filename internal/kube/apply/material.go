package apply

import (
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
)

// dropSealKey follows the last change, since one key opens all of a round's.
func dropSealKey(work kubeplan.Work) error {
	if err := os.Remove(files.SealKeyPath(work.Paths.CertDir)); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// place keeps no backup of a rotation's own files. They are copies, or keys that must not outlive a rollback.
func (in installer) place(p kubeplan.Placement) error {
	return in.Edit(in.change.Path, func(store *certstore.Store, name string) error {
		switch {
		case p.Remove && kubeplan.IsKubeadmsFile(p.File):
			return store.Remove(name)
		case p.Remove:
			return store.Discard(name)
		}
		data, err := in.content(p)
		if err != nil {
			return err
		}
		mode := in.PublicMode
		if strings.HasSuffix(name, ".key") || name == kubeplan.AccountPublicFile {
			mode = in.SecretMode
		}
		if !kubeplan.IsKubeadmsFile(p.File) {
			return store.Overwrite(name, data, mode)
		}
		return store.Write(name, data, mode)
	})
}

func (in installer) content(p kubeplan.Placement) ([]byte, error) {
	switch want := p.Want; {
	case in.change.Issue != nil:
		return in.takeIntermediate(p)
	case p.Make != nil:
		return in.produce(*p.Make)
	case filepath.IsAbs(p.File):
		return in.follower(want)
	case want.Key != "":
		return in.signingKey(want.Key)
	case len(want.Public) > 0:
		blocks, err := in.publicKeys(want.Public)
		return slices.Concat(blocks...), err
	case want.Rotation != nil:
		return json.MarshalIndent(want.Rotation, "", "  ")
	case want.Ledger != nil:
		return []byte(want.Ledger.Merged(in.seen.Materials[kubeplan.LedgerFile].Ledger).String()), nil
	default:
		return want.Certs.PEM(), nil
	}
}

// follower is the operator's file with the cluster's entries changed, and every other byte as it is.
func (in installer) follower(want kubeplan.Material) ([]byte, error) {
	data, _, err := certstore.Read(in.change.Path)
	if err != nil {
		return nil, err
	}
	if want.Key != in.seen.Materials[in.change.Path].Key {
		key, err := in.signingKey(want.Key)
		if err != nil {
			return nil, err
		}
		data = pki.SpliceKey(data, key)
	}
	if len(want.Public) > 0 {
		blocks, err := in.publicKeys(want.Public)
		return pki.SplicePublicKeys(data, blocks), err
	}
	return pki.SpliceCerts(data, want.Certs), nil
}

// takeIntermediate puts the key of the outside signer's answer in place, and returns what its certificate's file is to hold.
func (in installer) takeIntermediate(p kubeplan.Placement) ([]byte, error) {
	home, issue := caAt(in.change.Path), in.change.Issue
	key, isStaged := home.FindKey(in.certs.Key())
	if key == nil {
		return nil, files.ChangedMeanwhile(home.Key)
	}
	if err := issue.JudgeCA(in.certs, issue.Issuers, timeToJudge(in.work, *issue)); err != nil {
		return nil, finding.Refuse(finding.BadDelivery, "run again", "refusing to install the CA that was signed for %s: %v", home.Cert, err)
	}
	if isStaged {
		if err := in.Edit(home.Key, (*certstore.Store).CommitKey); err != nil {
			return nil, err
		}
	}
	// A server lets in the clients of every CA in its file, so the issuers stay out of that.
	if kubeplan.IsKubeadmsFile(p.File) {
		return slices.Concat(in.certs[:1], p.Make.Rest).PEM(), nil
	}
	return in.certs.PEM(), nil
}

func (in installer) signingKey(id pki.KeyID) ([]byte, error) {
	dir := in.work.Paths.CertDir
	return encoded(files.SigningKey(dir, observe.SigningKeyFiles(dir), id, in.delivery))
}

func encoded(key crypto.Signer, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	return pki.EncodeKey(key)
}

func (in installer) publicKeys(ids []pki.KeyID) ([][]byte, error) {
	held, _, err := certstore.Read(in.change.Path)
	if err != nil {
		return nil, err
	}
	known := pki.ParsePublicKeys(held)
	for _, key := range observe.SigningKeys(in.work.Paths.CertDir) {
		known = append(known, key.Public())
	}
	var data [][]byte
	for _, id := range ids {
		i := slices.IndexFunc(known, func(key crypto.PublicKey) bool { return pki.KeyIDOf(key) == id })
		if i < 0 {
			return nil, files.ChangedMeanwhile(in.change.Path)
		}
		encoded, err := pki.EncodePublicKey(known[i])
		if err != nil {
			return nil, err
		}
		data = append(data, encoded)
	}
	return data, nil
}

func (in installer) produce(recipe kubeplan.Recipe) ([]byte, error) {
	if recipe.Makes == kubeplan.NewKey {
		return encoded(pki.NewKey(recipe.Key))
	}
	cert, err := in.certify(recipe)
	if err != nil {
		return nil, err
	}
	return append(pki.Certs{cert}, recipe.Rest...).PEM(), nil
}

func (in installer) certify(recipe kubeplan.Recipe) (*x509.Certificate, error) {
	now, keys, next := in.work.Now, observe.SigningKeys(in.work.Paths.CertDir), kubeplan.NextOf(recipe.CA)
	pair := in.seen.Authorities[recipe.CA]
	old := pki.CA{Cert: kubeplan.AuthorityOf(pair, "", now).Cert, Key: keys[pair.Key.ID]}
	nextKey, nextCert := keys[in.seen.Materials[kubeplan.KeyFile(next)].Key], in.seen.Materials[kubeplan.CertFile(next)].Certs.Leaf()
	var made pki.CA
	var err error
	switch {
	case recipe.Makes == kubeplan.FirstCA && old.Cert == nil && old.Key != nil:
		made, err = pki.NewCAFor(kubeplan.KubeadmNames[recipe.CA], old.Key, recipe.Validity, now)
	case recipe.Makes == kubeplan.NextCA && old.Cert != nil && nextKey != nil:
		made, err = pki.Successor(old.Cert, nextKey, recipe.Validity, now)
	case recipe.Makes == kubeplan.CrossSigned && pair.Key.ID.Fits(old.Cert) && nextCert != nil:
		made.Cert, err = old.CrossSign(nextCert, now)
	case recipe.Makes == kubeplan.RenewedCA && pair.Key.ID.Fits(old.Cert):
		made, err = old.Renew(recipe.Validity, now)
	default:
		err = files.ChangedMeanwhile(in.change.Path)
	}
	return made.Cert, err
}

// follow makes the changes that go along with a CA's, and reports whether this is one of them.
func (in installer) follow() (bool, error) {
	change, paths := in.change, in.work.Paths
	switch change.Does {
	case kubeplan.PlaceMaterial:
		return true, in.place(*change.Place)
	case kubeplan.Publish, kubeplan.RenewSecret, kubeplan.DeleteSecret, kubeplan.RenewToken:
		return true, in.writeObject()
	case kubeplan.SetDiscovery:
		return true, in.EditKubeconfig(change.Path, nil, func(file *kubeconfig.File) error {
			kubelive.SetDiscoveryCA(file, change.CA)
			return nil
		})
	case kubeplan.RelinkPluginCA:
		return true, in.Edit(change.Path, func(store *certstore.Store, name string) error {
			return store.HardLink(name, in.seen.Authorities[kubeplan.EtcdCA].Cert.Path)
		})
	case kubeplan.HoldTimer:
		return true, kubelive.HoldKubesprayTimer(context.Background(), paths.CertDir)
	case kubeplan.ReleaseTimer:
		return true, kubelive.ReleaseKubesprayTimer(context.Background())
	case kubeplan.RemoveBackup:
		return true, os.Remove(change.Path)
	default:
		return false, nil
	}
}

func (in installer) writeObject() error {
	switch api, err := kubelive.NeededAPI(in.work.Paths); {
	case err != nil:
		return err
	case in.change.Does == kubeplan.RenewSecret:
		return in.renewSecret(api)
	case in.change.Does == kubeplan.DeleteSecret:
		return api.DeleteSecret(in.change.Path)
	case in.change.Does == kubeplan.RenewToken:
		return api.RenewToken(in.change.Path)
	default:
		return api.Publish(kubeplan.Publication(in.change.Path), in.change.CA)
	}
}
