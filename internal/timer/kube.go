package timer

import (
	"errors"
	"slices"
	"time"

	"clustercerts/internal/files"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	kubeapply "clustercerts/internal/kube/apply"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// renewKube plans as a playbook does for a cluster of this one control plane. It returns what is left to do once the files are in place.
func (r *run) renewKube(seen *kubeplan.Host) (aftermath, error) {
	node := kubeplan.Node{Variables: r.vars.Kube, Observed: seen}
	node.Variables.Force = r.Force
	round, err := kubeplan.Next(kubeplan.Cluster{Nodes: []kubeplan.Node{node}, Controller: time.Now()})
	if err != nil {
		return aftermath{}, err
	}
	for _, fault := range round.Hosts[node.Name()].Warnings {
		switch {
		case isDamage(fault) || fault.Code == finding.CADiffers:
			r.leave(fault)
		case fault.Code != finding.NotRunning && fault.Code != finding.CAExpiring:
			r.warn("%s", fault)
		}
	}
	r.replaced.coverKubelet(*seen)
	work := round.Work[node.Name()]
	work.Paths, work.Changes = r.paths, r.narrowKube(work.Changes, *seen, round.Authorities)
	for _, change := range work.Changes {
		if r.mended = append(r.mended, change.Reasons...); r.Check {
			r.predictKube(change, *seen)
		}
	}
	if len(work.Changes) > 0 && !r.Check {
		r.keepReplaced()
		err = r.issue(work, node)
	}
	if round.Undone != nil {
		err = errors.Join(err, round.Undone)
	}
	return aftermathOf(round, node, work.Changes), err
}

func (r *run) predictKube(change kubeplan.Change, seen kubeplan.Host) {
	paths := slices.Clone(change.Writes)
	if change.IsCopy() {
		paths = []string{change.Path}
	}
	if change.Issue != nil && change.Name == kubeplan.KubeletConf {
		paths = append(paths, seen.Kubelet.IssuedPath())
	} else if key := seen.Credentials[change.Name].Key.Path; change.Issue != nil && change.Issue.Keep == "" && !slices.Contains(paths, key) {
		r.predict(outcome.Changed, key, change.Reasons)
	}
	for _, path := range paths {
		r.predict(outcome.Renewed, path, change.Reasons)
	}
}

// narrowKube keeps the renewals and the copies that follow them, each without the other repairs to its file. A rebuilding stays whole.
func (r *run) narrowKube(changes []kubeplan.Change, seen kubeplan.Host, authorities map[kubeplan.CA]kubeplan.Authority) []kubeplan.Change {
	var kept []kubeplan.Change
	dropped := map[string]bool{}
	for _, change := range changes {
		var keep bool
		switch {
		case change.IsCopy():
			keep = r.narrowCopy(&change, dropped)
		case r.rebuilds(change.Reasons):
			keep = true
			r.recallNames(change, seen, authorities)
			if issue := change.Issue; issue != nil {
				own, sibling := seen.Credentials[change.Name].Leaf(), seen.Credentials[kubeplan.KubeletClientCert].Leaf()
				issue.NewKey = pki.SpecOf(issue.NewKey, own, sibling, authorities[issue.CA].Cert)
			}
		default:
			keep = r.narrowCredential(&change, seen.Credentials[change.Name].Pair, authorities)
		}
		if dropped[change.Key()] = !keep; keep {
			kept = append(kept, change)
		}
	}
	return kept
}

// recallNames gives a lost certificate the names of its backup, and of the one that its program still serves.
func (r *run) recallNames(change kubeplan.Change, seen kubeplan.Host, authorities map[kubeplan.CA]kubeplan.Authority) {
	pair, name := seen.Credentials[change.Name].Pair, seen.Kind(change.Name).Component
	if change.Issue == nil || pair.Leaf() != nil || authorities[change.Issue.CA].Cert == nil {
		return
	}
	identity, ca := &change.Issue.Identity, authorities[change.Issue.CA].Cert
	former := formerNames(pair.Cert.Path, ca)
	for _, port := range rules.Filter(seen.Components[name].Serving,
		func(port state.KubeServing) bool { return port.Path == pair.Cert.Path }) {
		if served, err := (kubelive.Component{Name: name, Paths: r.paths}).Served(port.Address, ""); err == nil && pki.SignedBy(served, ca) {
			former = former.With(pki.NamesOf(served))
		}
	}
	identity.Names = r.withFormer(pair.Cert.Path, identity.Names, former)
}

func (r *run) narrowCredential(change *kubeplan.Change, pair state.Pair, authorities map[kubeplan.CA]kubeplan.Authority) (keep bool) {
	// A kubelet.conf that is due may only have to point at the certificate that the kubelet has renewed.
	possible := change.UseCurrent
	if issue := change.Issue; issue != nil {
		selfSigned := issue.CA == kubeplan.ThrowawayCA && pair.Key.ID.Fits(pair.Leaf())
		possible = selfSigned || renewable(pair, issue.Identity, authorities[issue.CA].Cert)
		issue.Identity.Names, issue.Keep = pki.NamesOf(pair.Leaf()), pair.Key.ID
	}
	change.CA, change.Modes = nil, nil
	change.Reasons = r.renewFor(change.Reasons, pair, possible && change.Server == "")
	return len(change.Reasons) > 0
}

func (r *run) narrowCopy(change *kubeplan.Change, dropped map[string]bool) (keep bool) {
	if change.Does == kubeplan.RelinkPlugin && !dropped[kubeplan.EtcdClientCert] {
		r.warn("restart the network plugin's pods, so that they load the new %s", change.Path)
		return true
	}
	change.Contexts = rules.Filter(change.Contexts, func(c kubeplan.ContextRepair) bool { return c.CopyOf != "" && !dropped[c.CopyOf] })
	for i := range change.Contexts {
		change.Contexts[i].CA = nil
	}
	return len(change.Contexts) > 0
}

func (r *run) issue(work kubeplan.Work, node kubeplan.Node) error {
	keepsKubeletKey := func(c kubeplan.Change) bool {
		return c.Issues() && c.Name == kubeplan.KubeletConf && c.Issue.Keep != ""
	}
	if slices.ContainsFunc(work.Changes, keepsKubeletKey) {
		if err := stageKubeletKey(*node.Observed); err != nil {
			return err
		}
	}
	delivery, unsigned := kubeapply.SignHere(node, work)
	return errors.Join(unsigned, r.machine.install(work, delivery))
}

// stageKubeletKey puts the kubelet's present key where the executor looks for it: its new certificate goes into a file of ours.
func stageKubeletKey(seen kubeplan.Host) error {
	login := seen.Credentials[kubeplan.KubeletConf]
	key := files.Home{Cert: login.Cert.Path, Key: login.Key.Path, Embedded: !login.Config.Refers, Context: login.Config.Context}.CurrentKey()
	if key == nil {
		return files.ChangedMeanwhile(login.Key.Path)
	}
	executor := files.Executor{Owner: certstore.Self, SecretMode: 0o600}
	defer executor.Close()
	return executor.StageKey(seen.Kubelet.IssuedPath(), key)
}
