package plan

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// A phase ends on what the running servers were seen to do, not on the absence of drift.

// proven passes when nothing is in doubt. A server may need a moment, so the run waits before it refuses.
func (j job) proven(phase string, doubts []string) (Round, error) {
	if len(doubts) == 0 || j.goal.Rehearsing {
		return Round{}, nil
	}
	round, err := j.await("proof of the phase "+phase, finding.Refuse(finding.NotWorking,
		"read that program's log, see that it is started with these files, and run again",
		"the phase %s is not proved: %s", phase, finding.Some(doubts)))
	round.Summary = append(round.Summary, doubts...)
	return round, err
}

// await gives the cluster five minutes, in growing pauses, to show what it does by itself. After that it returns giveUp.
// A run that has changed nothing has little to wait for, and check mode nothing.
func (j job) await(what string, giveUp error) (Round, error) {
	const firstPause, prefix = 5 * time.Second, "wait for "
	pauses := 3
	if slices.ContainsFunc(j.goal.Previous, func(step string) bool { return !strings.HasPrefix(step, prefix) }) {
		pauses = 6
	}
	done := len(rules.Filter(j.goal.Previous, func(step string) bool { return step == prefix+what }))
	if done >= pauses || j.goal.DryRun {
		return Round{}, giveUp
	}
	return pause(prefix+what, firstPause<<done), nil
}

func pause(name string, wait time.Duration) Round {
	return Round{Pending: true, Progress: jobs.Progress{Phase: name, Wait: wait, Summary: []string{fmt.Sprintf("%s: %s", name, wait)}}}
}

// endWorking lets a job end as it meant to only when every program works.
func endWorking(cluster Cluster, goal Goal, end Round) (Round, error) {
	down := judge(cluster.Nodes, cluster.Signer, cluster.Now(), nil).outOfService(cluster.Nodes)
	if down == nil {
		return end, nil
	}
	return job{goal: goal}.await("every program to work", down)
}

// checkServers refuses to begin on control planes that could prove nothing.
func (j job) checkServers() error {
	const hint = "run kube_certs.yml, which repairs it or quotes its log"
	for _, node := range rules.Filter(j.controlPlanes, Node.runsKubelet) {
		for _, name := range Components[1:] {
			if fault := node.Observed.Components[name].Fault; fault != "" {
				return finding.Refuse(finding.OutOfService, hint, "refusing to begin: %s on %s does not work: %s", name, node.Name(), fault)
			}
		}
	}
	for _, node := range j.controlPlanes {
		if problem := node.Observed.Use.Servers[APIServer].Problem; problem != "" {
			return finding.Refuse(finding.CannotProbe, hint, "refusing to begin: the API server on %s cannot be asked: %s", node.Name(), problem)
		}
	}
	if problem := j.objects().Problem; problem != "" {
		return finding.Refuse(finding.CannotProbe, "see that an API server runs, and that admin.conf may read them",
			"refusing to begin: cannot read the cluster's objects: %s", problem)
	}
	return nil
}

// checkAccepted sees that what is to be given up works now. Otherwise its refusal would prove nothing.
func (r rotation) checkAccepted() error {
	for _, node := range r.controlPlanes {
		servers := node.Observed.Use.Servers
		if signs := servers[APIServer].Signs; signs != "" && r.account.from != "" && signs != r.account.from {
			return finding.Refuse(finding.TheirFile, "restart it if it is older than that file, or leave sa out of kube_certs_rotate",
				"refusing to replace sa: the API server on %s does not sign its tokens with %s", node.Name(), node.path(AccountKeyFile))
		}
		for _, ca := range r.rotated() {
			if accepted, tried := servers[VerifierOf(ca)].Of[r.moves[ca].from.Key()]; tried && !accepted {
				return finding.Refuse(finding.NotWorking, "see which CA file it is started with, or leave "+TargetOf(ca)+" out of kube_certs_rotate",
					"refusing to replace %s: %s on %s turns away the logins of %s", TargetOf(ca), VerifierOf(ca), node.Name(), node.path(CertFile(ca)))
			}
		}
	}
	return nil
}

// The signers of the certificates API whose certificates log in.
const (
	ClientSigner  = "kubernetes.io/kube-apiserver-client"
	KubeletSigner = ClientSigner + "-kubelet"
)

// proveIssuers has the controller manager sign a login, once in a run. That writes to the API, so no survey can do it.
func (r rotation) proveIssuers(phase string) step {
	return func() (Round, error) {
		name, node, check := phase+" proof", r.controlPlanes[0], Check{}
		for signer, flag := range map[string]string{ClientSigner: "kube-apiserver-client", KubeletSigner: "kubelet-client"} {
			if slices.ContainsFunc(node.Observed.named(ControllerManager, Signs), func(n Named) bool {
				signsIt := n.Option == signingFlag || n.Option == "cluster-signing-"+flag+"-cert-file"
				return signsIt && r.standing.editionOf(node.Observed.material(n.Holds).Certs.Leaf(), n.Flag()) == ClusterCA
			}) {
				check.Signers = append(check.Signers, signer)
			}
		}
		if len(check.Signers) == 0 || len(r.moves[ClusterCA].from) == 0 || r.goal.Rehearsing || slices.Contains(r.goal.Previous, name) {
			return Round{}, nil
		}
		check.Paths = node.Variables.Paths()
		return Round{
			Pending: true, Checks: map[string]Check{node.Name(): check},
			Progress: jobs.Progress{Phase: name, Summary: []string{phase + ": log in with a certificate that the controller manager signs"}},
		}, nil
	}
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
	return slices.Compact(rules.Filter(doubts, func(doubt string) bool { return doubt != "" }))
}

// tokenDoubts asks that the tokens which each API server hands out be from the key that the rotation moves to.
func (r rotation) tokenDoubts() (doubts []string) {
	for _, node := range r.controlPlanes {
		if signs := node.Observed.Use.Servers[APIServer].Signs; signs != "" && r.account.to != "" && signs != r.account.to {
			doubts = append(doubts, "the API server on "+node.Name()+" signs its tokens with another key than the one in "+AccountKeyFile)
		}
	}
	return doubts
}

// etcdOutdated goes by etcd's answers and not by its start, since kube_restart does too.
func (r rotation) etcdOutdated(place func(Node) []Placement, retired bool) func(Node) map[string]finding.Finding {
	return func(node Node) map[string]finding.Finding {
		m, answers := r.moves[EtcdCA], node.Observed.Use.Servers[KubeadmEtcd].Of
		trustsNew, tried := answers[m.to.Key()]
		stale := !r.goal.Rehearsing && (tried && !trustsNew || retired && answers[m.from.Key()])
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
	doubts := append(r.trialDoubts(false), r.tokenDoubts()...)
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
	doubts := append(r.trialDoubts(true), r.tokenDoubts()...)
	if to := r.moves[ClusterCA].to.Leaf(); to != nil {
		doubts = append(doubts, r.rootCADoubts(to)...)
	}
	return r.proven("retire", doubts)
}

// rootCADoubts asks that the controller manager have given every namespace the CA, for its pods.
func (j job) rootCADoubts(ca *x509.Certificate) []string {
	var doubts []string
	host := j.controlPlanes[0].Observed
	if !slices.ContainsFunc(host.Named, func(n Named) bool { return n.Option == rootCAFlag && host.material(n.Holds).Certs.HasCA(ca) }) {
		return nil // The pods trust someone else's CA.
	}
	for _, root := range j.objects().RootCAs {
		if !root.Certs.Has(ca) {
			doubts = append(doubts, fmt.Sprintf("the controller manager has not put the CA into kube-root-ca.crt of %d namespaces",
				len(root.Changed)))
		}
	}
	return doubts
}
