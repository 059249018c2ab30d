package kubefiles

import (
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/policy"
)

// Batch is all that one control plane is to sign.
type Batch struct {
	CertDir string
	Orders  []Order
}

// Order is one certificate of one host.
type Order struct {
	Host, NodeName, Name string
	policy.KubeIssue
}

// Sign signs each order for which there is a request. A bad request
// is a rejection and not a failure, so that one host cannot stop the others.
func (b Batch) Sign(requests map[string]Requests, now time.Time) (signed map[string]Signed, rejections []error, err error) {
	signed = map[string]Signed{}
	loaded := map[policy.KubeCA]pki.CA{}
	for _, order := range b.Orders {
		request, made := requests[order.Host][order.Name]
		if !made {
			continue
		}
		public, err := pki.RequestedKey(request)
		if err == nil && order.Keep != "" && pki.KeyIDOf(public) != order.Keep {
			err = changedMeanwhile("its key")
		}
		if err != nil {
			rejections = append(rejections, fmt.Errorf("%s: %s is not signed: %w", order.Host, order.Name, err))
			continue
		}
		ca, chain, err := b.signer(order, loaded, now)
		if err != nil {
			return nil, nil, err
		}
		cert, err := ca.Issue(order.Identity, public, now)
		if err != nil {
			return nil, nil, fmt.Errorf("%s: cannot sign %s: %w", order.Host, order.Name, err)
		}
		if signed[order.Host] == nil {
			signed[order.Host] = Signed{}
		}
		signed[order.Host][order.Name] = append(pki.Certs{cert}, chain...)
	}
	return signed, rejections, nil
}

// signer returns the CA for an order, and what must follow the leaf in its file.
func (b Batch) signer(order Order, loaded map[policy.KubeCA]pki.CA, now time.Time) (ca pki.CA, chain pki.Certs, err error) {
	if order.CA == policy.ThrowawayCA {
		name := fmt.Sprint(order.NodeName, policy.ThrowawayMark, now.Unix())
		ca, err = pki.NewCA(name, pki.KeySpec{Type: "ecdsa"}, order.Identity.Validity, now)
		return ca, pki.Certs{ca.Cert}, err
	}
	if ca = loaded[order.CA]; ca.Cert == nil {
		ca, err = loadCA(filepath.Join(b.CertDir, string(order.CA)))
		loaded[order.CA] = ca
	}
	return ca, nil, err
}

func loadCA(stem string) (pki.CA, error) {
	file, err := observe.Cert(stem + ".crt")
	if err != nil {
		return pki.CA{}, err
	}
	if key := (keyHome{path: stem + ".key"}).current(); key != nil {
		if i := slices.IndexFunc(file.Certs, pki.KeyIDOf(key.Public()).Fits); i >= 0 {
			return pki.CA{Cert: file.Certs[i], Key: key}, nil
		}
	}
	return pki.CA{}, changedMeanwhile(stem + ".key")
}
