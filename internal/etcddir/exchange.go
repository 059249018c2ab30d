package etcddir

import (
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
)

// Request is what a host sends to a CA holder. It holds no private key.
type Request struct {
	CSRs map[etcdpki.Kind][]byte `json:",omitempty"`
	// Endorsements are from the old keys, where the grant has a holder.
	Endorsements map[etcdpki.Kind][]byte `json:",omitempty"`
	// Held are an outside signer's earlier answers.
	Held      map[etcdpki.Kind]pki.Certs `json:",omitempty"`
	Recipient []byte                     `json:",omitempty"`
}

// Grant is what one host may have. It comes from the inventory.
type Grant struct {
	Leaves map[etcdpki.Kind]pki.Identity `json:",omitempty"`
	// Holders are the old keys that must endorse a request, because its identity is taken from their certificate.
	Holders map[etcdpki.Kind]pki.KeyID `json:",omitempty"`
	// Keys are the CAs whose keys it may be sent.
	Keys []pki.KeyID `json:",omitempty"`
}

// Batch is everything that one call on a CA holder may sign and share.
type Batch struct {
	Issuer pki.Certs
	Now    time.Time
	Grants map[string]Grant
	// Outside, in place of the grants, is what the outside signer is asked for.
	Outside []signer.Order `json:",omitempty"`
}

// Delivery answers a Request.
type Delivery struct {
	// Issuer is for a host that has no ca.pem and no plan.
	Issuer pki.Certs                  `json:",omitempty"`
	Leaves map[etcdpki.Kind]pki.Certs `json:",omitempty"`
	Sealed map[pki.KeyID][]byte       `json:",omitempty"`
	// Now is when an outside signer had answered. Its certificates may not be valid earlier.
	Now time.Time `json:",omitzero"`
}

// FindCAKey returns the key with this ID from among the directory's CA keys, or nil.
func FindCAKey(dir string, id pki.KeyID) (crypto.Signer, error) {
	for _, name := range []string{etcdpki.CAKeyFile, etcdpki.NextCAKeyFile} {
		path := filepath.Join(dir, name)
		for _, path := range []string{path, certstore.Staged(path)} {
			if key, err := readKey(path); err != nil || key != nil && pki.KeyIDOf(key.Public()) == id {
				return key, err
			}
		}
	}
	return nil, nil
}

// readKey returns nil for a key that is absent or unusable.
func readKey(path string) (crypto.Signer, error) {
	data, _, err := certstore.Read(path)
	key, _ := pki.ParseKey(data)
	return key, err
}

// LoadCA joins a CA's certificate to its key in dir.
func LoadCA(dir string, cert *x509.Certificate) (pki.CA, error) {
	key, err := FindCAKey(dir, pki.KeyIDOf(cert.PublicKey))
	if err == nil && key == nil {
		err = finding.Refuse(finding.CAKeyLost, "run this on a member that has it",
			"%s does not hold the key of the CA %s", dir, pki.Fingerprint(cert))
	}
	return pki.CA{Cert: cert, Key: key}, err
}

// Sign answers each request that has a grant. A bad request fails its own host only.
func Sign(dir string, batch Batch, requests map[string]Request) (map[string]Delivery, map[string]error, error) {
	var ca pki.CA
	if len(batch.Issuer) > 0 {
		var err error
		if ca, err = LoadCA(dir, batch.Issuer[0]); err != nil {
			return nil, nil, err
		}
	}
	deliveries, failures := batch.answer(signer.CA(ca), requests)
	for name, delivery := range deliveries {
		if err := seal(dir, batch.Grants[name].Keys, requests[name].Recipient, delivery); err != nil {
			failures[name] = err
		}
	}
	maps.DeleteFunc(deliveries, func(name string, _ Delivery) bool { return failures[name] != nil })
	return deliveries, failures, nil
}

func (b Batch) answer(by signer.Signer, requests map[string]Request) (map[string]Delivery, map[string]error) {
	deliveries, failures := map[string]Delivery{}, map[string]error{}
	var orders []signer.Order
	for name, request := range requests {
		deliveries[name] = Delivery{Leaves: map[etcdpki.Kind]pki.Certs{}, Sealed: map[pki.KeyID][]byte{}}
		for kind, csr := range request.CSRs {
			identity, granted := b.Grants[name].Leaves[kind]
			if !granted || len(b.Issuer) == 0 {
				failures[name] = fmt.Errorf("it asked for a certificate of the kind %q, which it was not to have", kind)
				continue
			}
			orders = append(orders, signer.Order{
				Host: name, Name: string(kind), Issue: plan.Issue{Identity: identity, Holder: b.Grants[name].Holders[kind]},
				Request: signer.Request{CSR: csr, Endorsement: request.Endorsements[kind]},
			})
		}
	}
	for i, answer := range by.Sign(context.Background(), b.Now, orders) {
		if order := orders[i]; answer.Err != nil {
			failures[order.Host] = answer.Err
		} else {
			deliveries[order.Host].Leaves[etcdpki.Kind(order.Name)] = answer.Certs
		}
	}
	return deliveries, failures
}

func seal(dir string, keys []pki.KeyID, recipient []byte, delivery Delivery) error {
	if recipient == nil {
		return nil
	}
	for _, id := range keys {
		key, err := FindCAKey(dir, id)
		if key == nil {
			return errors.Join(errors.New("the CA key that it needs is not here"), err)
		}
		if delivery.Sealed[id], err = pki.Seal(key, recipient); err != nil {
			return err
		}
	}
	return nil
}

// GrantFor is what the order's host needs of a CA holder.
func GrantFor(order etcdpki.Order) Grant {
	grant := Grant{Leaves: map[etcdpki.Kind]pki.Identity{}, Holders: map[etcdpki.Kind]pki.KeyID{}}
	for _, change := range order.Changes {
		if ca := order.NeedsKeyOf(change); change.Action == etcdpki.IssueLeaf {
			leaf := order.Wanted.Leaves[change.Kind]
			grant.Leaves[change.Kind], grant.Holders[change.Kind] = leaf.Identity, leaf.Holder
		} else if ca != nil {
			grant.Keys = append(grant.Keys, pki.KeyIDOf(ca.PublicKey))
		}
	}
	return grant
}

// BatchFor is what the orders need of a CA holder.
func BatchFor(orders []etcdpki.Order) Batch {
	batch := Batch{Grants: map[string]Grant{}}
	for _, order := range orders {
		grant := GrantFor(order)
		if batch.Grants[order.Host.Name] = grant; len(grant.Leaves) > 0 {
			batch.Issuer, batch.Now = order.Wanted.Issuers[:1], order.Wanted.Now
		}
	}
	return batch
}

// NewBatch is an empty batch under the CA whose key is in dir.
func NewBatch(dir string, now time.Time) (Batch, error) {
	ca, err := observe.Pair(filepath.Join(dir, etcdpki.CAFile), filepath.Join(dir, etcdpki.CAKeyFile))
	index := slices.IndexFunc(ca.Cert.Certs, ca.Key.ID.Fits)
	if err != nil || index < 0 {
		lost := finding.Refuse(finding.CAKeyLost, "run this on a member that has both", "%s holds no CA together with its key", dir)
		return Batch{}, cmp.Or(err, lost)
	}
	return Batch{Issuer: ca.Cert.Certs[index : index+1], Now: now, Grants: map[string]Grant{}}, nil
}

// Allow grants the host the usual certificate of this kind.
func (b Batch) Allow(name string, kind etcdpki.Kind, names pki.Names, validity time.Duration) {
	if b.Grants[name].Leaves == nil {
		b.Grants[name] = Grant{Leaves: map[etcdpki.Kind]pki.Identity{}}
	}
	b.Grants[name].Leaves[kind] = etcdpki.UsualIdentity(kind, name, names, validity, b.Issuer[0])
}
