package signer

import (
	"context"
	"runtime"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// CA signs with a key that is on this host.
type CA pki.CA

// Sign uses every core.
func (ca CA) Sign(_ context.Context, now time.Time, orders []Order) []Answer {
	return Each(orders, runtime.GOMAXPROCS(0), func(order Order) (pki.Certs, error) { return ca.issue(order, now) })
}

func (ca CA) issue(order Order, now time.Time) (pki.Certs, error) {
	public, err := order.Key()
	if err != nil {
		return nil, err
	}
	leaf, err := pki.CA(ca).Issue(order.Identity, public, now)
	if err != nil {
		return nil, err
	}
	return slices.Concat(pki.Certs{leaf}, order.Chain), nil
}

// Throwaway signs each order with a new CA and forgets its key, as a kubelet does for itself. It gives that CA's name.
type Throwaway func(Order) string

// Sign puts the CA behind the leaf.
func (name Throwaway) Sign(_ context.Context, now time.Time, orders []Order) []Answer {
	return Each(orders, runtime.GOMAXPROCS(0), func(order Order) (pki.Certs, error) {
		ca, err := pki.NewCA(name(order), pki.KeySpec{Type: "ecdsa"}, order.Identity.Validity, now)
		if err != nil {
			return nil, err
		}
		order.Chain = pki.Certs{ca.Cert}
		return CA(ca).issue(order, now)
	})
}
