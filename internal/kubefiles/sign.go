package kubefiles

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"clustercerts/internal/host"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

// Sign signs each order for which there is a request. One that cannot be signed
// is a rejection and not a failure, so that one host or CA cannot stop the others.
func Sign(batch kubepki.Batch, requests map[string]Requests) (signed map[string]Signed, rejections []error) {
	byCA, nodeNames := map[kubepki.CA][]signer.Order{}, map[string]string{}
	for _, order := range batch.Orders {
		if request, made := requests[order.Host][order.Name]; made {
			nodeNames[order.Host] = order.NodeName
			files := cmp.Or(order.SignedWith, order.CA)
			byCA[files] = append(byCA[files], signer.Order{Host: order.Host, Name: order.Name, Issue: order.Issue.Issue, Request: request})
		}
	}
	signed = map[string]Signed{}
	for _, ca := range slices.Sorted(maps.Keys(byCA)) {
		by, err := signerOf(batch, ca, nodeNames)
		if err != nil {
			rejections = append(rejections, fmt.Errorf("nothing is signed with %s.key: %w", ca, err))
			continue
		}
		rejections = append(rejections, collect(signed, byCA[ca], by.Sign(context.Background(), batch.Now, byCA[ca]))...)
	}
	return signed, rejections
}

// collect puts the certificates into signed, and says why the others are missing.
func collect(signed map[string]Signed, orders []signer.Order, answers []signer.Answer) (rejections []error) {
	for i, answer := range answers {
		order := orders[i]
		if answer.Err != nil {
			rejections = append(rejections, fmt.Errorf("%s: %s is not signed: %w", order.Host, order.Name, answer.Err))
			continue
		}
		if signed[order.Host] == nil {
			signed[order.Host] = Signed{}
		}
		signed[order.Host][order.Name] = answer.Certs
	}
	return rejections
}

func signerOf(batch kubepki.Batch, name kubepki.CA, nodeNames map[string]string) (signer.Signer, error) {
	if name == kubepki.ThrowawayCA {
		return signer.Throwaway(func(order signer.Order) string {
			return fmt.Sprint(nodeNames[order.Host], kubepki.ThrowawayMark, batch.Now.Unix())
		}), nil
	}
	stem := filepath.Join(batch.CertDir, string(name))
	pair, err := observe.Pair(stem+".crt", stem+".key")
	if err != nil {
		return nil, err
	}
	ca := signer.CA{Cert: kubepki.AuthorityOf(pair, "", batch.Now).Cert, Key: host.Home{Cert: pair.Cert.Path, Key: pair.Key.Path}.CurrentKey()}
	if ca.Key == nil || !pki.KeyIDOf(ca.Key.Public()).Fits(ca.Cert) {
		return nil, host.ChangedMeanwhile(pair.Key.Path)
	}
	return ca, nil
}
