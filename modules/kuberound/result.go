package kuberound

import (
	"fmt"
	"path"
	"slices"
	"time"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/modules/round"
)

// Result is what the module returns.
type Result struct {
	round.Round
	// Findings are by host. Notes are no faults, but worth knowing.
	Findings map[string][]finding.Finding `json:"findings,omitempty"`
	Notes    []string                     `json:"notes,omitempty"`
	// These are for the goal seed, and are kubeplan.Round's.
	InRotation bool `json:"in_rotation,omitempty"`
	ExternalCA bool `json:"external_ca,omitempty"`
	// SpentSecrets is for the play of rotate_all.yml that replaces them.
	SpentSecrets []string `json:"spent_secrets,omitempty"`
	// Kept is for the goal seed: the file for encryption at rest is in use.
	Kept kubeplan.KeptFile `json:"kept_encryption,omitempty"`
	// Rekeyed is when the encryption key was replaced, once that job is over.
	Rekeyed time.Time `json:"rekeyed,omitzero"`
}

func (r *Result) fill(planned kubeplan.Round, number int) {
	r.Pending, r.Again, r.Phase, r.Wait = planned.Pending, planned.Again, planned.Phase, int(planned.Wait.Seconds())
	r.Summary, r.Rotating = planned.Summary, planned.Rotating
	if r.Again {
		r.Title, r.Shows = fmt.Sprintf("Step %d. %s", number, planned.Summary[0]), len(planned.Summary) > 1
	}
	r.Findings = map[string][]finding.Finding{}
	for name, verdict := range planned.Hosts {
		if findings := verdict.Findings(); len(findings) > 0 {
			r.Findings[name] = findings
		}
	}
	if r.Pending {
		r.addWork(planned)
		r.addRestarts(planned)
	}
}

func (r *Result) addWork(planned kubeplan.Round) {
	inside, outside := kubeapply.Batches(planned)
	r.Sign("", outside)
	for host, batch := range inside {
		r.Sign(host, batch)
	}
	for name, work := range planned.Work {
		if name != kubeplan.ControllerName {
			r.Work[name] = ansible.Pack(round.Work{Kube: &work, Waits: r.Signs()})
			continue
		}
		asks := slices.ContainsFunc(work.Changes, kubeplan.Change.Asks)
		r.Controller = &round.Guest{Name: name, Asks: asks, Work: ansible.Pack(round.Work{Kube: &work, Waits: asks})}
	}
	for name, check := range planned.Checks {
		r.Checks[name] = ansible.Pack(round.Check{Kube: &check})
	}
}

func (r *Result) addRestarts(planned kubeplan.Round) {
	r.Turns, r.Kubelets, r.Waves = make([]round.Restart, len(planned.Turns)), map[string]round.Restart{}, planned.WaveCount
	for _, node := range planned.Targets {
		name, vars, paths := node.Name(), node.Variables, node.Variables.Paths()
		for _, due := range planned.Hosts[name].Restarts {
			restart := round.Restart{
				Host: name, Wave: planned.Waves[name], Component: due.Component, Files: due.Files, Recover: due.Recover, Replaces: due.Replaces,
				Peers: planned.Peers(node), AllowOutage: vars.AllowOutage, BackupPrefix: vars.EtcdBackupPrefix,
				Etcdctl: path.Join(vars.BinDir, "etcdctl"), ConfigDir: paths.ConfigDir, CertDir: paths.CertDir, ManifestDir: paths.ManifestDir,
				Crictl: path.Join(vars.BinDir, "crictl"), NewPod: planned.NewPods,
			}
			// These two end when their API server's restart costs them the lease, which no rehearsal can foresee.
			leads := due.Component == kubeplan.ControllerManager || due.Component == kubeplan.Scheduler
			restart.Expected = planned.Rotating && leads && len(due.Files) > 0
			if turn := slices.Index(planned.Turns, kubeplan.Turn{Host: name, Component: due.Component}); turn >= 0 {
				r.Turns[turn] = restart
			} else if due.Component == kubeplan.Kubelet {
				r.Kubelets[name] = restart
			}
		}
	}
}
