package timer

import (
	"errors"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/finding"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	kuberoll "clustercerts/internal/kube/roll"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

// aftermath is what follows the changes to Kubernetes' files.
type aftermath struct {
	restarts []kubeplan.Restart
	check    *kubeplan.Check
	// down are the programs that do not work. recovers is set where a file that may have stopped them was mended.
	down     []finding.Finding
	recovers bool
}

// aftermathOf takes out of the round's restarts what rests on a change that was not kept.
func aftermathOf(round kubeplan.Round, node kubeplan.Node, kept []kubeplan.Change) aftermath {
	verdict := round.Hosts[node.Name()]
	after := aftermath{down: verdict.Down}
	var written []string
	for _, change := range kept {
		written = append(written, change.Writes...)
		after.recovers = after.recovers || slices.ContainsFunc(change.Reasons, isDamage) ||
			finding.Has(change.Reasons, finding.Expired, finding.NotYetValid)
	}
	for _, restart := range verdict.Restarts {
		stale, _ := node.Observed.CheckComponent(restart.Component)
		isNew := func(path string) bool {
			return slices.Contains(written, path) || slices.ContainsFunc(stale, func(f finding.Finding) bool { return f.Path == path })
		}
		restart.Files, restart.Recover = rules.Filter(restart.Files, isNew), restart.Recover && after.recovers
		restart.Reasons = rules.Filter(restart.Reasons, func(f finding.Finding) bool { return f.Code != finding.FilesNewer || isNew(f.Path) })
		after.restarts = append(after.restarts, restart)
	}
	if check, needed := round.Checks[node.Name()]; needed {
		after.check = &check
	}
	return after
}

// restartKube goes on to the next program only if the last came back, or was left running.
// It also makes up for a run that was refused its turn.
func (r *run) restartKube(after aftermath) error {
	if r.onlyDecides {
		r.noteMended(after)
		return nil
	}
	var unfit error
	// People renew one host after the other, so nothing here can come back before they have been to the next.
	mayBeFirst := after.recovers && !r.Unattended && !r.Check
	for i, restart := range after.restarts {
		if mayBeFirst && restart.Component != kubeplan.Kubelet && restart.Component != kubeplan.KubeadmEtcd {
			if mayBeFirst = false; r.machine.lacksQuorum() {
				return errors.Join(unfit, r.restartWithoutQuorum(after.restarts[i:]))
			}
		}
		const timeout = 5 * time.Minute
		err := r.restart(restart, timeout)
		if refusal, refused := errors.AsType[*finding.Refusal](err); err != nil && (!refused || refusal.Code != finding.WouldNotStart) {
			return errors.Join(unfit, noOutage(err))
		}
		unfit = errors.Join(unfit, err)
	}
	if r.Check && !after.recovers && len(r.predicted) == 0 {
		r.left = append(r.left, after.down...)
	}
	if after.check == nil || unfit != nil || r.Check {
		return unfit
	}
	after.check.Paths = r.paths
	return r.machine.check(*after.check)
}

func (r *run) noteMended(after aftermath) {
	for _, restart := range after.restarts {
		r.mended = append(r.mended, restart.Reasons...)
	}
	// The audit has a program that is down under no path.
	if after.recovers && len(after.down) > 0 {
		r.mended = append(r.mended, finding.Finding{Code: finding.OutOfService})
	}
}

// restartWithoutQuorum ends the programs that hold expired files, and leaves it to the kubelet to start them until they stay up.
func (r *run) restartWithoutQuorum(restarts []kubeplan.Restart) error {
	var failures error
	for _, restart := range restarts {
		err := r.restart(restart, 5*time.Second)
		if refusal, refused := errors.AsType[*finding.Refusal](err); !refused || refusal.Code != finding.RestartFailed {
			failures = errors.Join(failures, err)
		}
	}
	return errors.Join(failures, finding.Refuse(finding.OutOfService,
		"run this on the other members; the programs here then start by themselves, and a second run here confirms it",
		"this host is renewed, but etcd has no quorum yet, so its API server cannot work"))
}

func (r *run) restart(restart kubeplan.Restart, timeout time.Duration) error {
	vars := r.vars.Kube
	if restart.Component == kubeplan.APIServer {
		r.learnPeers()
	}
	done, err := r.machine.restart(kuberoll.Restart{
		Component: restart.Component, Paths: r.paths, Files: restart.Files, Recover: restart.Recover, Replaces: restart.Replaces,
		Peers: r.peerAddresses(), Port: vars.Port, CheckMode: r.Check, WillChange: len(r.predicted) > 0,
		BackupPrefix: vars.EtcdBackupPrefix, Etcdctl: filepath.Join(vars.BinDir, "etcdctl"), Timeout: timeout, Warn: r.warn,
		Runtime: kubelive.Runtime(filepath.Join(vars.BinDir, "crictl")),
	})
	if r.Check && done.Changed {
		r.predict(outcome.Restarted, restart.Component, slices.Concat(restart.Reasons, done.Reasons))
	}
	if err == nil && done.State == kuberoll.Pending {
		return finding.Refuse(finding.NotRunning, "start the kubelet", "%s has not loaded its new files", restart.Component)
	}
	return err
}
