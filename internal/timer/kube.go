package timer

import (
	"errors"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/host"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/kuberoll"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// renewKube plans as a playbook does for a cluster of this one control plane. The restarts know of the others.
func (r *run) renewKube(seen *kubepki.Host) (kubepki.Round, error) {
	node := kubepki.Node{Variables: r.vars.Kube, Observed: seen}
	round, err := kubepki.Next(kubepki.Cluster{Nodes: []kubepki.Node{node}, Controller: time.Now()})
	if err != nil {
		return round, err
	}
	work := round.Work[node.Name()]
	work.Paths, work.Changes = r.paths, r.narrowKube(work.Changes, *seen, round.Authorities)
	if len(work.Changes) > 0 {
		err = renew(work, node)
	}
	if round.Undone != nil {
		err = errors.Join(err, round.Undone)
	}
	return round, err
}

// narrowKube keeps the renewals and the copies that follow them, each without the other repairs to its file.
func (r *run) narrowKube(changes []kubepki.Change, seen kubepki.Host, authorities map[kubepki.CA]kubepki.Authority) []kubepki.Change {
	var kept []kubepki.Change
	dropped := map[string]bool{}
	for _, change := range changes {
		var keep bool
		if change.IsCopy() {
			keep = r.narrowCopy(&change, dropped)
		} else {
			keep = r.narrowCredential(&change, seen.Credentials[change.Name].Pair, authorities)
		}
		if dropped[change.Key()] = !keep; keep {
			kept = append(kept, change)
		}
	}
	return kept
}

func (r *run) narrowCredential(change *kubepki.Change, pair state.Pair, authorities map[kubepki.CA]kubepki.Authority) (keep bool) {
	// A kubelet.conf that is due may only have to point at the certificate that the kubelet has renewed.
	possible := change.UseCurrent
	if issue := change.Issue; issue != nil {
		selfSigned := issue.CA == kubepki.ThrowawayCA && pair.Key.ID.Fits(pair.Leaf())
		possible = selfSigned || renewable(pair, issue.Identity, authorities[issue.CA].Cert)
		issue.Identity.Names, issue.Keep = pki.NamesOf(pair.Leaf()), pair.Key.ID
	}
	change.CA, change.Modes = nil, nil
	change.Reasons = r.renewFor(change.Reasons, possible && change.Server == "")
	return len(change.Reasons) > 0
}

func (r *run) narrowCopy(change *kubepki.Change, dropped map[string]bool) (keep bool) {
	if change.Does == kubepki.RelinkPlugin && !dropped[kubepki.EtcdClientCert] {
		r.warn("restart the network plugin's pods, so that they load the new %s", change.Path)
		return true
	}
	change.Contexts = plan.Filter(change.Contexts, func(c kubepki.ContextRepair) bool { return c.CopyOf != "" && !dropped[c.CopyOf] })
	for i := range change.Contexts {
		change.Contexts[i].CA = nil
	}
	return len(change.Contexts) > 0
}

func renew(work kubepki.Work, node kubepki.Node) error {
	if slices.ContainsFunc(work.Changes, func(c kubepki.Change) bool { return c.Issues() && c.Name == kubepki.KubeletConf }) {
		if err := stageKubeletKey(*node.Observed); err != nil {
			return err
		}
	}
	delivery, unsigned := kubefiles.SignHere(node, work)
	_, err := kubefiles.Apply(work, delivery)
	return errors.Join(unsigned, err)
}

// stageKubeletKey puts the kubelet's present key where the executor looks for it: its new certificate goes into a file of ours.
func stageKubeletKey(seen kubepki.Host) error {
	login := seen.Credentials[kubepki.KubeletConf]
	key := host.Home{Cert: login.Cert.Path, Key: login.Key.Path, Embedded: !login.Config.Refers, Context: login.Config.Context}.CurrentKey()
	if key == nil {
		return host.ChangedMeanwhile(login.Key.Path)
	}
	executor := host.Executor{Owner: certstore.Self, SecretMode: 0o600}
	defer executor.Close()
	return executor.StageKey(seen.Kubelet.IssuedPath(), key)
}

// restartKube goes on to the next program only if the last came back, or was left running. It also makes up for a run that was refused its turn.
func (r *run) restartKube(round kubepki.Round) error {
	const timeout = 5 * time.Minute
	var unfit error
	vars := r.vars.Kube
	for _, restart := range round.Hosts[string(vars.Name)].Restarts {
		done, err := kuberoll.Restart{
			Component: restart.Component, Paths: r.paths, Files: restart.Files, Recover: restart.Recover, Replaces: restart.Replaces,
			Peers: r.peers, Port: vars.Port,
			BackupPrefix: vars.EtcdBackupPrefix, Etcdctl: filepath.Join(vars.BinDir, "etcdctl"), Timeout: timeout, Warn: r.warn,
		}.Run()
		switch refusal, refused := errors.AsType[*finding.Refusal](err); {
		case refused && refusal.Code == finding.WouldNotStart:
			unfit = errors.Join(unfit, err)
		case err != nil:
			return errors.Join(unfit, err)
		case done.State == kuberoll.Pending:
			return finding.Refuse(finding.NotRunning, "start the kubelet", "%s has not loaded its new files", restart.Component)
		}
	}
	if check, needed := round.Checks[string(vars.Name)]; needed && unfit == nil {
		check.Paths = r.paths
		_, _, err := kubefiles.Check(check)
		return err
	}
	return unfit
}
