package plan

import (
	"cmp"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// loaded has work until the files are written and the members and API servers have started after that.
func (c Cluster) loaded(phase string, wanted func(Host) (Wanted, error)) (Plan, error) {
	plan, err := c.round(phase, wanted)
	if plan.addRestarts(c, onDrift); !plan.Pending() {
		plan.APIServers = c.where(Host.HasStaleAPIServer)
	}
	for _, host := range plan.APIServers {
		if file := host.Report.Dir.CA.Cert; file.Modified.After(host.Report.Clock) {
			return plan, finding.Refuse(finding.ClockSkew, "set that host's clock, and touch the file",
				"cannot tell whether the API server on %s has loaded %s, which is dated in the future", host.Name, file.Path)
		}
	}
	return plan, err
}

// HasStaleAPIServer reports an API server older than ca.pem, which it reads only at start.
func (h Host) HasStaleAPIServer() bool {
	return h.Report != nil && state.ChangedSince(h.Report.Dir.CA.Cert.Modified, h.Report.APIServerStarted)
}

// checkPlugins stops for a network plugin that uses etcd: always after this run
// changed its files, and later for as long as one of its processes is older than they are.
func (c Cluster) checkPlugins(phase string, goal Goal) error {
	if goal.Rehearsing {
		return nil
	}
	for _, plugin := range c.pluginsOnEtcd() {
		stale := c.where(func(h Host) bool { return h.Report != nil && slices.Contains(h.Report.StalePlugins, plugin.Name) })
		if goal.Last() == phase || len(stale) > 0 {
			return finding.Refuse(finding.PluginRestartNeeded,
				"run `kubectl -n kube-system rollout restart "+plugin.Workloads+"`, wait for the pods, then run this playbook again",
				"stopped after the phase %s: %s uses etcd and must load the new files (older processes on: %s)",
				phase, plugin.Name, cmp.Or(finding.Some(hostNames(stale)), "none seen"))
		}
	}
	return nil
}

// reloadPlugins has a control plane evict those pods in place of the stop, once for each phase in a run.
func (r rotation) reloadPlugins(phase string) (Plan, error) {
	stop, name, evictors := r.checkPlugins(phase, r.goal), phase+" eviction", r.evictors()
	if stop == nil || len(evictors) == 0 || slices.Contains(r.goal.Previous, name) {
		return Plan{}, stop
	}
	return Plan{Progress: job.Progress{Phase: name}, Evictor: &evictors[0]}, nil
}

func (c Cluster) evictors() []Host {
	return rules.Filter(c.targets(), func(h Host) bool { return h.Vars.RestartPods && !h.Report.APIServerStarted.IsZero() })
}

// APIServersBesides are the addresses of those that must stand in while this host's restarts.
func (c Cluster) APIServersBesides(host Host) []string {
	peers := []string{}
	for _, other := range c.where(func(h Host) bool { return h.Name != host.Name && h.Report != nil && h.Report.HasAPIServer }) {
		addresses, _, _ := other.Vars.Stacks(other.Report.Addresses)
		peers = append(peers, addresses.With(pki.Names{other.Name})[0])
	}
	return peers
}
