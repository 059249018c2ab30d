package kubepki

import (
	"crypto/x509"
	"fmt"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
)

// A phase ends on what the running servers were seen to do, not on the absence of drift.

// proven passes when nothing is in doubt. A server may need a moment, so the run waits before it refuses.
func (j job) proven(phase string, doubts []string) (Round, error) {
	if len(doubts) == 0 || j.goal.rehearsing {
		return Round{}, nil
	}
	round, err := j.await("proof of the phase "+phase, finding.Refuse(finding.NotWorking,
		"read that program's log, see that it is started with these files, and run again",
		"the phase %s is not proved: %s", phase, finding.Some(doubts)))
	round.Summary = append(round.Summary, doubts...)
	return round, err
}

// objects is what one control plane read from the API.
func (j job) objects() Objects {
	for _, node := range j.controlPlanes {
		if objects := node.Observed.Use.Objects; objects != nil {
			return *objects
		}
	}
	return Objects{Problem: "no control plane has read them"}
}

// doubtAbout says how the host's server fails to give the answer to a trial credential, or is "".
// Where a key could not be tried, the server's start after its files has to do.
func doubtAbout(node Node, component, what string, key pki.KeyID, accepted bool) string {
	trial, asked := node.Observed.Use.Servers[component]
	switch answer, tried := trial.Of[key]; {
	case !asked:
		return ""
	case trial.Problem != "":
		return fmt.Sprintf("%s on %s cannot be asked: %s", component, node.Name(), trial.Problem)
	case tried && answer && !accepted:
		return fmt.Sprintf("%s on %s still accepts the %s that is given up", component, node.Name(), what)
	case tried && !answer && accepted:
		return fmt.Sprintf("%s on %s does not accept the %s that it is to move to", component, node.Name(), what)
	default:
		return ""
	}
}

// trialDoubts asks that each server accept what the rotation moves to and, once that is retired, refuse what it leaves.
func (r rotation) trialDoubts(retired bool) []string {
	var doubts []string
	for _, node := range r.controlPlanes {
		for _, ca := range r.rotated() {
			m := r.moves[ca]
			if retired || ca != ClusterCA || r.back || r.whyNoCross() == "" {
				doubts = append(doubts, doubtAbout(node, VerifierOf(ca), TargetOf(ca), m.to.Key(), true))
			}
			// Nothing takes back a cross-signed certificate. A rollback destroys its key instead.
			if retired && (ca != ClusterCA || !r.back) {
				doubts = append(doubts, doubtAbout(node, VerifierOf(ca), TargetOf(ca), m.from.Key(), false))
			}
		}
		doubts = append(doubts, doubtAbout(node, APIServer, "service account key", r.account.to, true))
		if retired {
			doubts = append(doubts, doubtAbout(node, APIServer, "service account key", r.account.from, false))
		}
	}
	return slices.Compact(plan.Filter(doubts, func(doubt string) bool { return doubt != "" }))
}

// etcdOutdated goes by etcd's answers and not by its start, since kube_restart does too.
func (r rotation) etcdOutdated(place func(Node) []Placement, retired bool) func(Node) map[string]finding.Finding {
	return func(node Node) map[string]finding.Finding {
		m, answers := r.moves[EtcdCA], node.Observed.Use.Servers[KubeadmEtcd].Of
		trustsNew, tried := answers[m.to.Key()]
		stale := !r.goal.rehearsing && (tried && !trustsNew || retired && answers[m.from.Key()])
		return etcdRestart(node, stale || r.changesFile(node, CertFile(EtcdCA), place))
	}
}

// changesFile looks at the host as it was observed. A round judges it with its new files.
func (j job) changesFile(node Node, file string, place func(Node) []Placement) bool {
	observed := j.Nodes[slices.IndexFunc(j.Nodes, func(n Node) bool { return n.Name() == node.Name() })]
	return node.hasControlPlane() && slices.ContainsFunc(place(observed), func(p Placement) bool {
		return p.File == file && !observed.Observed.material(file).Has(p.Want)
	})
}

func etcdRestart(node Node, needed bool) map[string]finding.Finding {
	if !needed {
		return nil
	}
	return map[string]finding.Finding{
		KubeadmEtcd: finding.New(finding.CANotLoaded, node.path(CertFile(EtcdCA)), "etcd reads it only when it starts"),
	}
}

func (r rotation) proveTrust() (Round, error) {
	doubts := r.trialDoubts(false)
	published, exists := r.objects().Published[RequestHeaderCA]
	if next := r.moves[FrontProxyCA].to.Leaf(); exists && next != nil && !published.HasCA(next) {
		doubts = append(doubts, string(RequestHeaderCA)+" lacks the new CA, so aggregated API servers would refuse the front proxy")
	}
	return r.proven("trust", doubts)
}

// proveReissue needs every port to have shown the certificate in its file. One that showed another has been restarted.
func (r rotation) proveReissue() (Round, error) {
	doubts := r.trialDoubts(false)
	for _, node := range r.controlPlanes {
		for _, component := range []string{KubeadmEtcd, APIServer} {
			if _, unknown := CheckProcess(component, node.Observed.Components[component], nil, node.Observed.Now); len(unknown) > 0 {
				doubts = append(doubts, node.Name()+": "+unknown[0].String())
			}
		}
	}
	return r.proven("reissue", doubts)
}

func (r rotation) proveRetirement() (Round, error) {
	if len(r.rotated()) == 0 && r.account.to == "" {
		return Round{}, nil
	}
	doubts := r.trialDoubts(true)
	if to := r.moves[ClusterCA].to.Leaf(); to != nil {
		doubts = append(doubts, r.rootCADoubts(to)...)
	}
	return r.proven("retire", doubts)
}

// rootCADoubts asks that the controller manager have given every namespace the CA, for its pods.
func (j job) rootCADoubts(ca *x509.Certificate) []string {
	var doubts []string
	for _, root := range j.objects().RootCAs {
		if !root.Certs.Has(ca) {
			doubts = append(doubts, fmt.Sprintf("the controller manager has not put the CA into kube-root-ca.crt of %d namespaces",
				len(root.Changed)))
		}
	}
	return doubts
}
