package steps

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
)

type evicted struct {
	Pods int `json:"evicted"`
	// Left says of each workload that keeps old pods why.
	Left []string `json:"left,omitempty"`
}

// evict is certs_apply for a round that replaces pods. The next plan lists those that it left.
func evict(task *ansible.Task, work kubeplan.Work) (result evicted, err error) {
	if task.CheckMode {
		for _, w := range work.Evict {
			result.Pods += len(w.Pods)
		}
	} else {
		api, unreachable := kubelive.NeededAPI(work.Paths)
		if unreachable != nil {
			return result, unreachable
		}
		result.Pods, result.Left, err = api.Evict(work.Evict, kubelive.UsualPatience)
	}
	for _, why := range result.Left {
		task.Warn("did not evict every pod of %s", why)
	}
	task.Changed, task.Outcome.Evicted = result.Pods > 0, result.Pods
	return result, err
}

// evictPlugins is the same for a rotation of etcd's CA, whose planner reads no objects.
func evictPlugins(task *ansible.Task, paths inventory.KubePaths) (result evicted, err error) {
	api, err := kubelive.NeededAPI(paths)
	if err == nil && !task.CheckMode {
		result.Pods, err = api.EvictEtcdUsers(paths.PluginDirs, kubelive.UsualPatience)
	}
	task.Changed, task.Outcome.Evicted = result.Pods > 0 || task.CheckMode, result.Pods
	return result, err
}
