package signer

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"clustercerts/internal/encryption"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// Sign answers the requests with the keys that are on this host, on every core.
func (b Batch) Sign(requests map[string]Request) (Signed, error) {
	cas := make([]pki.CA, len(b.CAs))
	for i, cert := range b.CAs {
		var err error
		if cas[i], err = LoadCA(b.KeyFiles, cert); err != nil {
			return Signed{}, err
		}
	}
	signed := collect(b.answers(requests, runtime.GOMAXPROCS(0), func(order Order) (pki.Certs, error) {
		if order.Throwaway == "" {
			return order.issue(cas[order.By], b.Now)
		}
		ca, err := pki.NewCA(order.Throwaway, pki.KeySpec{Type: "ecdsa"}, order.Identity.Validity, b.Now)
		if err != nil {
			return nil, err
		}
		order.Chain = pki.Certs{ca.Cert}
		return order.issue(ca, b.Now)
	}), time.Time{})
	for _, host := range slices.Sorted(maps.Keys(b.Grants)) {
		if recipient := requests[host].Recipient; recipient != nil {
			if err := b.seal(b.Grants[host], recipient, signed.deliveryTo(host, time.Time{})); err != nil {
				signed.Warnings = append(signed.Warnings, fmt.Errorf("%s gets no key: %w", host, err))
			}
		}
	}
	return signed, nil
}

// SignFor is Sign for a host that asks itself. Whatever is not signed is an error.
func (b Batch) SignFor(host string, request Request) (Delivery, error) {
	signed, err := b.Sign(map[string]Request{host: request})
	return signed.Deliveries[host], errors.Join(append(signed.Warnings, err)...)
}

func (o Order) issue(ca pki.CA, now time.Time) (pki.Certs, error) {
	public, err := o.key()
	if err != nil {
		return nil, err
	}
	leaf, err := ca.Issue(o.Identity, public, now)
	return slices.Concat(pki.Certs{leaf}, o.Chain), err
}

func (b Batch) seal(keys []pki.KeyID, recipient []byte, into Delivery) error {
	ring := encryption.Keyring{}
	for _, path := range b.Keyrings {
		data, _, _ := certstore.Read(path)
		maps.Copy(ring, encryption.ReadKeyring(data))
	}
	for _, id := range keys {
		if secret := ring[id]; secret != nil {
			var err error
			if into.Sealed[id], err = pki.SealSecret(secret, recipient); err != nil {
				return err
			}
			continue
		}
		key, err := FindKey(b.KeyFiles, id)
		if key == nil {
			return errors.Join(errors.New("the key that it needs is not here"), err)
		}
		if into.Sealed[id], err = pki.Seal(key, recipient); err != nil {
			return err
		}
	}
	return nil
}

// FindKey returns the key with this ID from among the files, or nil.
func FindKey(files []string, id pki.KeyID) (_ crypto.Signer, unreadable error) {
	for _, path := range files {
		key, err := certstore.Key(path)
		if key != nil && pki.KeyIDOf(key.Public()) == id {
			return key, nil
		}
		unreadable = errors.Join(unreadable, err)
	}
	return nil, unreadable
}

// LoadCA joins a CA's certificate to its key among the files.
func LoadCA(files []string, cert *x509.Certificate) (pki.CA, error) {
	key, err := FindKey(files, pki.KeyIDOf(cert.PublicKey))
	if err == nil && key == nil {
		err = finding.Refuse(finding.CAKeyLost, "run this on a host that has it",
			"%s does not hold the key of the CA %s", filepath.Dir(files[0]), pki.Fingerprint(cert))
	}
	return pki.CA{Cert: cert, Key: key}, err
}
