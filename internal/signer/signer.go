// Package signer turns requests into certificates. What a certificate says comes from its order, never from the request.
package signer

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
)

// Request is what a host sends: proof that it has a key. It claims nothing, unless it is for an outside signer.
type Request struct {
	CSR []byte
	// Endorsement is from the old key, where the order has a Holder.
	Endorsement []byte `json:",omitempty"`
	// Held is an outside signer's earlier answer, which the host has yet to install.
	Held pki.Certs `json:",omitempty"`
	// Recipient, in place of those, is the one-time key to which CAs' keys are sealed for the host.
	Recipient []byte `json:",omitempty"`
}

// Order is one certificate to sign.
type Order struct {
	// Host and Name say whose it is.
	Host, Name string
	plan.Issue
	Request Request

	// For an outside signer: Label names the order there, Issuers are the CAs to answer under, and Replaces is the old serial.
	Label, Replaces string    `json:",omitempty"`
	Issuers         pki.Certs `json:",omitempty"`
	// CA tells a command which of Kubernetes' CAs the order is about.
	CA string `json:",omitempty"`
}

// Answer is a leaf followed by its chain, or why there is none.
type Answer struct {
	Certs pki.Certs
	Err   error
}

// Signer gives each order its answer, in the same order. One that fails does not stop the others.
type Signer interface {
	Sign(ctx context.Context, now time.Time, orders []Order) []Answer
}

// Key returns the key to sign for, once the request is seen to be the one that the order expects.
func (o Order) Key() (crypto.PublicKey, error) {
	public, err := pki.RequestedKey(o.Request.CSR)
	if err != nil {
		return nil, err
	}
	switch id := pki.KeyIDOf(public); {
	case o.Keep != "" && id != o.Keep:
		return nil, errors.New("its key changed during this run\nhint: run again")
	case o.Holder != "" && !pki.Endorses(o.Request.Endorsement, o.Holder, id):
		return nil, fmt.Errorf("it asked to renew %q, but did not show that it has that certificate's key", o.Identity.CommonName)
	default:
		return public, nil
	}
}

// Each answers the orders, up to limit of them at a time.
func Each(orders []Order, limit int, sign func(Order) (pki.Certs, error)) []Answer {
	answers := make([]Answer, len(orders))
	var group errgroup.Group
	group.SetLimit(limit)
	for i, order := range orders {
		group.Go(func() error {
			answers[i].Certs, answers[i].Err = sign(order)
			return nil
		})
	}
	_ = group.Wait()
	return answers
}
