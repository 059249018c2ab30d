package etcddir

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
)

// Request is what a host sends to a CA holder. It holds public keys and claims nothing.
type Request struct {
	CSRs map[etcdpki.Kind][]byte `json:",omitempty"`
	// Endorsements are from the old keys, where the grant has a holder.
	Endorsements map[etcdpki.Kind][]byte `json:",omitempty"`
	Recipient    []byte                  `json:",omitempty"`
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
}

// Delivery answers a Request.
type Delivery struct {
	// Issuer is for a host that has no ca.pem and no plan.
	Issuer pki.Certs                  `json:",omitempty"`
	Leaves map[etcdpki.Kind]pki.Certs `json:",omitempty"`
	Sealed map[pki.KeyID][]byte       `json:",omitempty"`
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
		err = finding.Refuse(finding.CAKeyLost, "run this on a member that has it", "%s does not hold the key of the CA %s", dir, pki.Fingerprint(cert))
	}
	return pki.CA{Cert: cert, Key: key}, err
}

// Sign answers each request that has a grant, on every core. A bad request fails its own host only.
func Sign(dir string, batch Batch, requests map[string]Request) (map[string]Delivery, map[string]error, error) {
	var ca pki.CA
	if len(batch.Issuer) > 0 {
		var err error
		if ca, err = LoadCA(dir, batch.Issuer[0]); err != nil {
			return nil, nil, err
		}
	}
	deliveries, failures := map[string]Delivery{}, map[string]error{}
	hosts := make(chan string)
	var results sync.Mutex
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for host := range hosts {
				delivery, err := answer(dir, ca, batch.Grants[host], requests[host], batch.Now)
				results.Lock()
				if err != nil {
					failures[host] = err
				} else {
					deliveries[host] = delivery
				}
				results.Unlock()
			}
		})
	}
	for host := range requests {
		hosts <- host
	}
	close(hosts)
	workers.Wait()
	return deliveries, failures, nil
}

func answer(dir string, ca pki.CA, grant Grant, request Request, now time.Time) (Delivery, error) {
	delivery := Delivery{Leaves: map[etcdpki.Kind]pki.Certs{}, Sealed: map[pki.KeyID][]byte{}}
	for kind, csr := range request.CSRs {
		identity, granted := grant.Leaves[kind]
		if !granted || ca.Cert == nil {
			return delivery, fmt.Errorf("it asked for a certificate of the kind %q, which it was not to have", kind)
		}
		public, err := pki.RequestedKey(csr)
		if err != nil {
			return delivery, err
		}
		if holder := grant.Holders[kind]; holder != "" && !pki.Endorses(request.Endorsements[kind], holder, pki.KeyIDOf(public)) {
			return delivery, fmt.Errorf("it asked to renew %q, but did not show that it has that certificate's key", identity.CommonName)
		}
		leaf, err := ca.Issue(identity, public, now)
		if err != nil {
			return delivery, err
		}
		delivery.Leaves[kind] = pki.Certs{leaf}
	}
	for _, id := range grant.Keys {
		if request.Recipient == nil {
			break
		}
		key, err := FindCAKey(dir, id)
		if key == nil {
			return delivery, errors.Join(errors.New("the CA key that it needs is not here"), err)
		}
		if delivery.Sealed[id], err = pki.Seal(key, request.Recipient); err != nil {
			return delivery, err
		}
	}
	return delivery, nil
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
