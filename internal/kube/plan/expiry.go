package plan

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// EachCertificate visits the CAs and their leaves, with their ends once the round is carried out.
// old is nil for one that is yet to be issued.
func (r Round) EachCertificate(visit func(host, path string, old *x509.Certificate, ends time.Time)) {
	var cas pki.Certs
	for _, node := range r.ControlPlanes {
		for _, ca := range CAs {
			if node.Observed == nil {
				continue
			}
			if pair := node.Observed.Authorities[ca]; pair.Leaf() != nil {
				cas = append(cas, pair.Leaf())
				visit(node.Name(), pair.Cert.Path, pair.Leaf(), pair.Leaf().NotAfter)
			}
		}
	}
	cas = cas.Unique()
	for _, file := range r.kubeconfigs {
		if issue := r.Hosts[ControllerName].change(file.Path()).Issue; issue != nil {
			visit(ControllerName, file.Path(), file.Leaf(), issue.Ends)
		} else if file.Cert.Certs.Issuer(cas) != nil {
			visit(ControllerName, file.Path(), file.Leaf(), file.Leaf().NotAfter)
		}
	}
	for _, node := range r.Targets {
		r.eachOn(node, cas, func(path string, old *x509.Certificate, ends time.Time) { visit(node.Name(), path, old, ends) })
	}
}

func (r Round) eachOn(node Node, cas pki.Certs, visit func(path string, old *x509.Certificate, ends time.Time)) {
	verdict, host := r.Hosts[node.Name()], node.Observed
	for _, id := range slices.Sorted(maps.Keys(host.Credentials)) {
		isTheirs := slices.ContainsFunc(host.Named, func(n Named) bool { return n.Holds == id && n.IsTheirs() && !host.IsEtcdsOwn(n) })
		switch held, change := host.Credentials[id], verdict.change(id); {
		case change.Issues():
			visit(change.Path, held.Leaf(), change.Issue.Ends)
		case held.Leaf() == nil, host.Kubelet.renewsUnder(r.Authorities[ClusterCA]) && held.Leaf().Equal(host.Kubelet.Current.Leaf()):
		case isTheirs || held.Cert.Certs.Issuer(cas) != nil:
			visit(held.Cert.Path, held.Leaf(), held.Leaf().NotAfter)
		}
	}
	for _, n := range host.Named {
		for _, leaf := range n.Logins {
			visit(n.Path, leaf, leaf.NotAfter)
		}
	}
	if memory := host.Components[APIServer].Memory.Leaf(); memory != nil {
		ends := memory.NotAfter
		if r.isNeeded(Turn{Host: node.Name(), Component: APIServer}) {
			ends = r.now.Add(ends.Sub(memory.NotBefore))
		}
		visit(MemoryPath, memory, ends)
	}
}
