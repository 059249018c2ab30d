package plan

import (
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"

	"github.com/stretchr/testify/assert"
)

// Besides our runs, two others act on the world: an operator with flags of their own, and kubeadm.

const staffCA = "staff"

func ours(certs pki.Certs) pki.Certs {
	return rules.Filter(certs, func(ca *x509.Certificate) bool { return ca.Subject.CommonName != staffCA })
}

// point gives one program's flag a file with this content, as if it had always been started so.
func (w *world) point(node Node, component, option string, content Material) {
	host := node.Observed
	host.Named, host.Materials = slices.Clone(host.Named), with(host.Materials, "/own/"+component+"/"+option, content)
	i := slices.IndexFunc(host.Named, func(n Named) bool { return n.Component == component && n.Option == option })
	if i < 0 {
		i, host.Named = len(host.Named), append(host.Named, Named{Component: component, Option: option})
	}
	n := &host.Named[i]
	if n.Path, n.Holds = "/own/"+component+"/"+option, "/own/"+component+"/"+option; option == signingFlag {
		n.KeyPath, n.KeyHolds = n.Path+".key", n.Path+".key"
		host.Materials[n.KeyHolds] = Material{Key: content.Certs.Key()}
	}
	w.loaded[node.Name()+"/"+component] = *host
}

// pointFlagsElsewhere has about half of the flags for CAs and keys name copies, or bundles with a CA of the operator's.
func (w *world) pointFlagsElsewhere() {
	theirs := pki.ImagineCA(staffCA, staffCA, 50*kubeYear, w.now.Add(-kubeYear))
	for _, flag := range rules.Filter(kubeadmsFlags(Components...),
		func(n Named) bool { return !n.Flag().Part.IsCredential() && w.random.IntN(2) == 0 }) {
		for _, node := range rules.Filter(w.nodes, func(n Node) bool { return n.isControlPlane() || flag.Component == Kubelet }) {
			content := node.Observed.material(flag.Holds)
			if part := flag.Flag().Part; part == AdmitsClients || part == VerifiesServers {
				content.Certs = slices.Insert(slices.Clone(content.Certs), w.random.IntN(2), theirs)
			}
			w.point(node, flag.Component, flag.Option, content)
		}
		if flag.Component == APIServer && flag.Option == "client-ca-file" {
			w.staff = pki.Certs{pki.ImagineLeaf(theirs, pki.Identity{Usages: rules.Client, Validity: 40 * kubeYear}, pki.ImagineKey("alice"), w.now)}
		}
	}
	w.root.Certs = w.reads(w.nodes[0], ControllerManager, rootCAFlag).Certs
	w.restartPods()
}

// kubeadmRemakesAPIServerCert signs with ca.key and writes no chain. That may shut older pods out, but only until the next ordinary run.
func (w *world) kubeadmRemakesAPIServerCert() {
	for _, node := range w.controlPlanes() {
		if ca := node.Observed.Authorities[ClusterCA]; !ca.Key.ID.Fits(ca.Leaf()) || !sameCerts(ca.Cert.Certs, w.ca()) {
			return // It would fail, or a killed run has left the control planes apart.
		}
	}
	w.note("kubeadm makes apiserver.crt anew")
	for _, node := range w.controlPlanes() {
		identity := pki.Identity{Names: pki.NamesOf(node.Observed.Credentials[APIServerCert].Leaf()), Usages: rules.Server, Validity: kubeYear}
		change := Change{Name: APIServerCert, Issue: &Issue{CA: ClusterCA, Issue: rules.Issue{Identity: identity}}}
		*node.Observed = node.Observed.after(change, map[CA]Authority{ClusterCA: {Cert: w.ca().Leaf()}}, w.now)
	}
	w.outage = true
	w.pass(time.Second)
	w.mustRun(converge)
	w.outage = false
	w.checkConnections()
}

// checkIssuer plays a round's proof: whichever controller manager leads, what it signs logs in everywhere.
func (w *world) checkIssuer(round Round) {
	if len(round.Checks[w.nodes[0].Name()].Signers) == 0 {
		return
	}
	w.note("the controller manager signs")
	for _, manager := range w.controlPlanes() {
		ca := w.reads(manager, ControllerManager, signingFlag).Certs.Leaf()
		login := pki.Certs{pki.ImagineLeaf(ca, pki.Identity{Usages: rules.Client, Validity: time.Hour}, pki.ImagineKey(""), w.now)}
		for _, server := range w.controlPlanes() {
			w.require(w.accepts(w.trusts(server, ClusterCA), login, x509.ExtKeyUsageClientAuth), "%s refuses what %s signs", server.Name(),
				manager.Name())
		}
	}
}

func TestAnOrdinaryRunRestoresAnEarlierRotationsChainDuringTheNext(t *testing.T) {
	w := newWorld(t, 0)
	w.pods = w.pods[:1]
	w.mustRun(rotateNow)
	w.mustRun(until("reissue"))
	w.kubeadmRemakesAPIServerCert()
	for _, node := range w.controlPlanes() {
		assert.Len(t, node.Observed.Credentials[APIServerCert].Cert.Certs, 3)
	}
}
