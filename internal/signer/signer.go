// Package signer is the exchange in which hosts get certificates and CAs' keys, for etcd and Kubernetes alike.
// Each host sends a Request, the plan's Batch says what it may have, and a Delivery comes back.
// What a certificate says comes from its order, never from the request.
package signer

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Request is what one host sends. It holds no private key.
type Request struct {
	// Proofs are by the name of their order.
	Proofs map[string]Proof `json:",omitempty"`
	// Recipient is the one-time key to which CAs' keys are sealed for the host.
	Recipient []byte `json:",omitempty"`
}

// Proof shows that a host has a key. It claims nothing, unless it is for an outside signer.
type Proof struct {
	CSR []byte
	// Endorsement is from the old key, where the order has a Holder.
	Endorsement []byte `json:",omitempty"`
	// Held is an outside signer's earlier answer, which the host has yet to install.
	Held pki.Certs `json:",omitempty"`
}

// Order is one certificate to sign.
type Order struct {
	// Host and Name say whose it is. An order of the plan's own has no host, and comes with its Proof.
	Host, Name string
	rules.Issue
	Proof Proof `json:",omitzero"`
	// By is the index of its CA in the batch. Or Throwaway names a new CA whose key is forgotten, as a kubelet's own is.
	By        int    `json:",omitempty"`
	Throwaway string `json:",omitempty"`

	// For an outside signer: Label names the order there, Issuers are the CAs to answer under, and Replaces is the old serial.
	Label, Replaces string    `json:",omitempty"`
	Issuers         pki.Certs `json:",omitempty"`
	// NoShorter refuses a shorter life than Identity's, because the inventory has asked for that.
	NoShorter bool `json:",omitempty"`
	// CA tells a command which of Kubernetes' CAs the order is about.
	CA string `json:",omitempty"`
	// Vouches is set for a CA that will have to sign its successor.
	Vouches bool `json:",omitempty"`
}

// Batch is all that one signer may sign and share.
type Batch struct {
	// Now is the cluster's time. The signer's own clock may be the one that is wrong.
	Now    time.Time
	Orders []Order
	// Grants has the keys to seal for each host.
	Grants map[string][]pki.KeyID `json:",omitempty"`
	// KeyFiles are where the signing host has those keys, and the keys of CAs. The outside signer's batch has none.
	KeyFiles []string  `json:",omitempty"`
	CAs      pki.Certs `json:",omitempty"`
	// Keyrings are where it has the keys for encryption at rest.
	Keyrings []string `json:",omitempty"`
	// Divisible lets the round go on without the hosts that an outside signer has failed, unless First is among them.
	Divisible bool   `json:",omitempty"`
	First     string `json:",omitempty"`
}

// Add orders a certificate from a CA whose key is on the signing host.
func (b *Batch) Add(order Order, ca *x509.Certificate) {
	if order.By = slices.IndexFunc(b.CAs, ca.Equal); order.By < 0 {
		order.By, b.CAs = len(b.CAs), append(b.CAs, ca)
	}
	b.Orders = append(b.Orders, order)
}

// Grant lets the host have a key.
func (b *Batch) Grant(host string, key pki.KeyID) {
	if b.Grants == nil {
		b.Grants = map[string][]pki.KeyID{}
	}
	b.Grants[host] = append(b.Grants[host], key)
}

// IsEmpty reports a batch that needs no call.
func (b Batch) IsEmpty() bool { return len(b.Orders)+len(b.Grants) == 0 }

// Delivery answers a Request.
type Delivery struct {
	// Certs has each certificate with its chain, by the name of its order.
	Certs  map[string]pki.Certs `json:",omitempty"`
	Sealed map[pki.KeyID][]byte `json:",omitempty"`
	// Issuer is for a host that has neither the CA nor a plan.
	Issuer pki.Certs `json:",omitempty"`
	// Now is when an outside signer had answered. Its certificates may not be valid earlier.
	Now time.Time `json:",omitzero"`
	// Refusal, in place of all that, is why the outside signer has not served this host.
	Refusal *finding.Refusal `json:",omitempty"`
}

// Join makes one delivery of those from several signers.
func Join(parts ...Delivery) Delivery {
	whole := Delivery{Certs: map[string]pki.Certs{}, Sealed: map[pki.KeyID][]byte{}}
	for _, part := range parts {
		maps.Copy(whole.Certs, part.Certs)
		maps.Copy(whole.Sealed, part.Sealed)
		whole.Refusal = cmp.Or(whole.Refusal, part.Refusal)
		if part.Now.After(whole.Now) {
			whole.Now = part.Now
		}
	}
	return whole
}

// Signed is what came of a batch.
type Signed struct {
	// Deliveries are by host. A request that is refused costs only its own host, and is among the Warnings.
	Deliveries map[string]Delivery
	Warnings   []error
}

func (s *Signed) deliveryTo(host string, now time.Time) Delivery {
	if s.Deliveries == nil {
		s.Deliveries = map[string]Delivery{}
	}
	if _, has := s.Deliveries[host]; !has {
		s.Deliveries[host] = Join(Delivery{Now: now})
	}
	return s.Deliveries[host]
}

// answer is an order with its certificate and chain, or why there is none.
type answer struct {
	Order
	certs pki.Certs
	err   error
}

// answers has sign answer each order that a host has asked for, up to limit of them at a time.
func (b Batch) answers(requests map[string]Request, limit int, sign func(Order) (pki.Certs, error)) []answer {
	var answers []answer
	for _, order := range b.Orders {
		if order.Host != "" {
			order.Proof = requests[order.Host].Proofs[order.Name]
		}
		if order.Proof.CSR != nil {
			answers = append(answers, answer{Order: order})
		}
	}
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range answers {
		group.Go(func() error {
			answers[i].certs, answers[i].err = sign(answers[i].Order)
			return nil
		})
	}
	_ = group.Wait()
	return answers
}

func collect(answers []answer, now time.Time) (signed Signed) {
	for _, answer := range answers {
		if answer.err != nil {
			signed.Warnings = append(signed.Warnings, fmt.Errorf("%s: %s is not signed: %w", answer.Host, answer.Name, answer.err))
		} else {
			signed.deliveryTo(answer.Host, now).Certs[answer.Name] = answer.certs
		}
	}
	return signed
}

// key returns the key to sign for, once the proof is seen to be the one that the order expects.
func (o Order) key() (crypto.PublicKey, error) {
	public, err := pki.RequestedKey(o.Proof.CSR)
	if err != nil {
		return nil, err
	}
	switch id := pki.KeyIDOf(public); {
	case o.Keep != "" && id != o.Keep:
		return nil, errors.New("its key changed during this run\nhint: run again")
	case o.Holder != "" && !pki.Endorses(o.Proof.Endorsement, o.Holder, id):
		return nil, fmt.Errorf("it asked to renew %q, but did not show that it has that certificate's key", o.Identity.CommonName)
	default:
		return public, nil
	}
}
