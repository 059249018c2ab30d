package plan

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Sentences are the round in words, cut short for a large fleet.
func (p Plan) Sentences() []string {
	const shown = 40
	var reasons []string
	for _, order := range p.Orders {
		for _, reason := range Reasons(order.Changes) {
			reasons = append(reasons, order.Host.Name+": "+reason.String())
		}
	}
	if len(reasons) > shown {
		reasons = append(reasons[:shown], fmt.Sprintf("... and %d more, on %d hosts in all", len(reasons)-shown, len(p.Orders)))
	}
	for _, restart := range slices.Concat(p.Revivals, p.Restarts) {
		if len(restart.Predicted) > 0 {
			reasons = append(reasons, fmt.Sprintf("%s: restart %s: %s", restart.Host.Name, restart.Service, restart.Predicted[0]))
		}
	}
	var servers []string
	for _, host := range p.APIServers {
		servers = append(servers, host.Name)
	}
	if servers != nil {
		reasons = append(reasons, strings.Join(servers, ", ")+": restart kube-apiserver, which reads etcd's CA only at start")
	}
	if len(p.Rounds) > 1 {
		reasons = slices.Concat(reasons, []string{"The whole job, as rehearsed:"}, p.Rounds)
	}
	return slices.Concat([]string{}, p.Summary, reasons)
}

// EachCertificate visits the leaves and the CAs that issued them, with their ends once the round is carried out.
// old is nil for one that is yet to be issued.
func (p Plan) EachCertificate(cluster Cluster, visit func(host, path string, old *x509.Certificate, ends time.Time)) {
	orders := map[string]Order{}
	for _, order := range p.Orders {
		orders[order.Host.Name] = order
	}
	for _, host := range cluster.answered() {
		dir, order := host.Report.Dir, orders[host.Name]
		bundle := dir.CA.Cert.Certs
		if i := slices.IndexFunc(order.Changes, func(c Change) bool { return c.Action == WriteCerts && c.Name == CAFile }); i >= 0 {
			bundle = order.Changes[i].Certs
		}
		for _, kind := range host.kinds() {
			pair := dir.Leaves[kind]
			if slices.ContainsFunc(order.Changes, func(c Change) bool { return c.Action == IssueLeaf && c.Kind == kind }) {
				ends := []time.Time{order.Wanted.Now.Add(order.Wanted.Leaves[kind].Identity.Validity), order.Wanted.Issuers.Leaf().NotAfter}
				visit(host.Name, pair.Cert.Path, pair.Leaf(), slices.MinFunc(ends, time.Time.Compare))
			} else if issuer := pair.Cert.Certs.Issuer(bundle); issuer != nil {
				visit(host.Name, dir.CA.Cert.Path, pair.Cert.Certs.Issuer(dir.CA.Cert.Certs), issuer.NotAfter)
				visit(host.Name, pair.Cert.Path, pair.Leaf(), pair.Leaf().NotAfter)
			}
		}
	}
}
