package kubefiles

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
	"clustercerts/internal/signer"
)

// SignOutside gives all that the batch asks of the outside signer, or nothing. Only a bad request concerns its host alone.
func SignOutside(
	by signer.Signer, batch kubepki.Batch, requests map[string]Requests,
) (signed map[string]Signed, warnings []error, err error) {
	var orders []signer.Order
	for _, order := range batch.Orders {
		if request, made := requests[order.Host][order.Name]; made {
			orders = append(orders, signer.Order{
				Host: order.Host, Name: order.Name, Issue: order.Issue.Issue, Request: request,
				Label: label(order), CA: kubepki.TargetOf(order.CA), Issuers: order.Issuers, Replaces: order.Replaces,
			})
		}
	}
	answers := by.Sign(context.Background(), batch.Now, orders)
	if err := signer.Failure(by, batch.Now, orders, answers); err != nil {
		return nil, nil, err
	}
	signed = map[string]Signed{}
	for i, answer := range answers {
		if order := orders[i]; answer.Err == nil && order.Identity.IsCA {
			warnings = append(warnings, warningsOfCA(order, answer.Certs)...)
		}
	}
	return signed, append(warnings, collect(signed, orders, answers)...), nil
}

func warningsOfCA(order signer.Order, chain pki.Certs) (warnings []error) {
	ca := chain.Leaf()
	if order.CutsShort(ca) {
		warnings = append(warnings, fmt.Errorf("%s", finding.New(finding.LifeShortened, order.Label,
			"the signer ends it on %s, not on %s as kube_ca_cert_validity_period asks", pki.Date(ca.NotAfter), pki.Date(order.Ends))))
	}
	if ca.MaxPathLenZero && order.CA == kubepki.TargetOf(kubepki.ClusterCA) {
		warnings = append(warnings, fmt.Errorf("%s", finding.New(finding.OutageNeeded, order.Label,
			"its path length is 0, so it cannot vouch for a successor, and the next rotation will need an outage")))
	}
	return warnings
}

// label names an order's files in the signer's directory.
func label(order kubepki.Order) string {
	switch {
	case order.Identity.IsCA:
		return "kube-" + kubepki.TargetOf(order.CA)
	case order.Host == kubepki.ControllerName:
		// Two directories may hold files of one name.
		return fmt.Sprintf("kube-%s-%.4x", path.Base(order.Name), sha256.Sum256([]byte(order.Name)))
	default:
		return "kube-" + strings.ReplaceAll(order.Name, "/", "-") + "@" + order.Host
	}
}
