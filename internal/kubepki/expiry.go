package kubepki

import (
	"crypto/x509"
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
		changes, kubelet := r.Hosts[node.Name()].Changes, node.Observed.Kubelet
		for _, kind := range Kinds {
			held := node.Observed.Credentials[kind.Name]
			switch i := slices.IndexFunc(changes, func(c Change) bool { return c.Name == kind.Name && c.Issues() }); {
			case i >= 0:
				visit(node.Name(), changes[i].Path, held.Leaf(), changes[i].Issue.Ends)
			case held.Leaf() == nil, kubelet.renewsUnder(r.Authorities[ClusterCA]) && held.Leaf().Equal(kubelet.Current.Leaf()):
			case held.Cert.Certs.Issuer(cas) != nil:
				visit(node.Name(), held.Cert.Path, held.Leaf(), held.Leaf().NotAfter)
			}
		}
	}
}
