package kubefiles

import (
	"fmt"
	"path/filepath"
	"time"

	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
)

// Batch is all that one control plane is to sign.
type Batch struct {
	CertDir string
	Orders  []Order
	// Now is the cluster's time. The signer's own clock may be the one that is wrong.
	Now time.Time
}

// Order is one certificate of one host.
type Order struct {
	Host, NodeName, Name string
	kubepki.Issue
}

// Sign signs each order for which there is a request. One that cannot be signed
// is a rejection and not a failure, so that one host or CA cannot stop the others.
func (b Batch) Sign(requests map[string]Requests) (signed map[string]Signed, rejections []error) {
	signed = map[string]Signed{}
	loaded := map[kubepki.CA]pki.CA{}
	for _, order := range b.Orders {
		request, made := requests[order.Host][order.Name]
		if !made {
			continue
		}
		certs, err := b.sign(order, request, loaded)
		if err != nil {
			rejections = append(rejections, fmt.Errorf("%s: %s is not signed: %w", order.Host, order.Name, err))
			continue
		}
		if signed[order.Host] == nil {
			signed[order.Host] = Signed{}
		}
		signed[order.Host][order.Name] = certs
	}
	return signed, rejections
}

func (b Batch) sign(order Order, request []byte, loaded map[kubepki.CA]pki.CA) (pki.Certs, error) {
	public, err := pki.RequestedKey(request)
	if err != nil {
		return nil, err
	}
	if order.Keep != "" && pki.KeyIDOf(public) != order.Keep {
		return nil, changedMeanwhile("its key")
	}
	ca, chain, err := b.signer(order, loaded)
	if err != nil {
		return nil, err
	}
	cert, err := ca.Issue(order.Identity, public, b.Now)
	return append(pki.Certs{cert}, chain...), err
}

// signer returns the CA for an order, and what must follow the leaf in its file.
func (b Batch) signer(order Order, loaded map[kubepki.CA]pki.CA) (ca pki.CA, chain pki.Certs, err error) {
	if order.CA == kubepki.ThrowawayCA {
		name := fmt.Sprint(order.NodeName, kubepki.ThrowawayMark, b.Now.Unix())
		ca, err = pki.NewCA(name, pki.KeySpec{Type: "ecdsa"}, order.Identity.Validity, b.Now)
		return ca, pki.Certs{ca.Cert}, err
	}
	if ca = loaded[order.CA]; ca.Cert == nil {
		ca, err = loadCA(filepath.Join(b.CertDir, string(order.CA)), b.Now)
		loaded[order.CA] = ca
	}
	return ca, order.Chain, err
}

func loadCA(stem string, now time.Time) (pki.CA, error) {
	pair, err := observe.Pair(stem+".crt", stem+".key")
	if err != nil {
		return pki.CA{}, err
	}
	ca := pki.CA{Cert: kubepki.AuthorityOf(pair, "", now).Cert, Key: keyHome{path: stem + ".key"}.find(pair.Key.ID)}
	if ca.Key == nil || !pair.Key.ID.Fits(ca.Cert) {
		return pki.CA{}, changedMeanwhile(stem + ".key")
	}
	return ca, nil
}
