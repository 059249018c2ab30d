package plan

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/rules"
)

// Workload is the running pods of one owner that mount a token, or the certificates of a network plugin.
type Workload struct {
	// Kind is in lower case. It is BarePod where no controller is known to make the pod again.
	Namespace, Kind, Name         string
	Pods                          []Pod
	HasToken, UsesEtcd, UsesTypha bool `json:",omitempty"`
	// MountsCNI is set for pods that mount the host's directory of network plugins or of their settings.
	MountsCNI, HasEmptyDir, OfJob bool `json:",omitempty"`
	// IgnoresRollout is set where a new template would not replace every pod: OnDelete, a partition, a paused Deployment.
	IgnoresRollout bool `json:",omitempty"`
	// Ready counts its pods that are.
	Ready int `json:",omitempty"`
}

// The kinds of Workload.
const (
	BarePod     = "pod"
	DaemonSet   = "daemonset"
	Deployment  = "deployment"
	ReplicaSet  = "replicaset"
	StatefulSet = "statefulset"
)

// Pod is told from a successor of the same name by its start.
type Pod struct {
	Name  string
	Start time.Time
	// Node is set for a DaemonSet's.
	Node string `json:",omitempty"`
}

func (w Workload) String() string { return w.Namespace + "/" + w.Kind + "/" + w.Name }

// Tier is a workload's place in the order of restarts. Each needs those before it to start.
type Tier int

// The tiers.
const (
	NetworkTier Tier = iota
	ProxyTier
	DNSTier
	OtherTier
)

// Tier goes by Kubespray's names, and for other network plugins by their mounts.
func (w Workload) Tier() Tier {
	named := func(prefixes ...string) bool {
		return w.Namespace == "kube-system" && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(w.Name, p) })
	}
	switch {
	case w.MountsCNI && w.Kind == DaemonSet, w.UsesEtcd, w.UsesTypha,
		named("calico", "cilium", "kube-flannel", "kube-multus", "kube-ovn", "kube-router"):
		return NetworkTier
	case named("kube-proxy"):
		return ProxyTier
	case named("coredns", "kube-dns", "nodelocaldns", "node-local-dns"):
		return DNSTier
	default:
		return OtherTier
	}
}

// Stays says why its pods are never evicted, or is "".
func (w Workload) Stays() string {
	switch {
	case w.OfJob:
		return "it is a Job's, so better let it end"
	case w.Kind == BarePod:
		return "create it again if nothing else does"
	case w.HasEmptyDir && !w.keepsOnlyScratch():
		return "a restart loses its emptyDir data"
	default:
		return ""
	}
}

// keepsOnlyScratch is true for a network plugin's agent, and for the add-ons of Kubespray's whose emptyDir is /tmp or has a socket.
func (w Workload) keepsOnlyScratch() bool {
	isAddOn := w.Name == "metrics-server" || slices.Contains(strings.Split(w.Name, "-"), "csi")
	return w.Kind == DaemonSet && w.Tier() == NetworkTier || w.Namespace == "kube-system" && isAddOn
}

// restarts has the commands that replace these of its pods.
func (w Workload) restarts(pods []Pod, who, why string) dependents {
	kubectl, owner := "kubectl -n "+w.Namespace+" ", finding.ShellWord(w.Kind+"/"+w.Name)
	if stays := w.Stays(); stays != "" {
		why += "; " + stays
	}
	if w.Pods = pods; w.Kind != BarePod && !w.IgnoresRollout {
		return dependents{{who: who, why: why, command: kubectl + "rollout restart " + owner, pods: &w}}
	}
	// Pasted together, the lines must not take every pod down at once.
	var wait string
	if w.Kind != BarePod && w.Ready > 0 {
		field := cmp.Or(map[string]string{DaemonSet: "numberReady"}[w.Kind], "readyReplicas")
		wait = fmt.Sprintf(" && sleep 2 && %swait %s --for=jsonpath={.status.%s}=%d --timeout=10m", kubectl, owner, field, w.Ready)
	}
	var all dependents
	for _, pod := range pods {
		one := w
		one.Pods = []Pod{pod}
		all = append(all, dependent{who: who, why: why, command: kubectl + "delete pod " + pod.Name + " --ignore-not-found" + wait, pods: &one})
	}
	return all
}

// olderPods lists the workloads with a pod from before a change in its namespace. A rollback has no quarrel with those
// from before the rotation.
func (r rotation) olderPods(matches func(Workload) bool, changed func(namespace string) time.Time, why string) dependents {
	var all dependents
	for _, w := range rules.Filter(r.objects().Workloads, matches) {
		older := rules.Filter(w.Pods, func(pod Pod) bool {
			return !pod.Start.After(changed(w.Namespace)) && (!r.back || !pod.Start.Before(r.standing.record.Began))
		})
		if len(older) > 0 {
			all = append(all, w.restarts(older, w.String(), why)...)
		}
	}
	return all
}

// writerOf finds the pod that writes a plugin's kubeconfig when it starts: a DaemonSet's on that node, named like the file.
func (r rotation) writerOf(login PluginLogin, node Node, why string) dependents {
	who := login.Path + " on " + node.Name()
	plugin := strings.Trim(strings.NewReplacer("kubeconfig", "", "ZZZ", "").Replace(path.Base(login.Path)), "-._")
	plugin = cmp.Or(plugin, strings.TrimSuffix(path.Base(path.Dir(login.Path)), ".d"))
	isHere := func(pod Pod) bool { return pod.Node == cmp.Or(node.Observed.Kubelet.NodeName, node.NodeName()) }
	named := rules.Filter(r.objects().Workloads, func(w Workload) bool {
		return w.Kind == DaemonSet && (w.MountsCNI || w.Tier() == NetworkTier) && strings.Contains(w.Name, plugin) &&
			slices.ContainsFunc(w.Pods, isHere)
	})
	var all dependents
	for _, w := range named {
		all = append(all, w.restarts(rules.Filter(w.Pods, isHere), who, why)...)
	}
	if all == nil {
		return dependents{byHand(who, why+", and no pod there is known to write it", "# restart its writer, or remove it")}
	}
	return all
}

// evictable merges the pods of those that an eviction would move, in the order in which they go.
func (all dependents) evictable() (workloads []Workload, pods int) {
	index, seen := map[string]int{}, map[[2]string]bool{}
	for _, d := range rules.Filter(all, dependent.isEvictable) {
		w := *d.pods
		if _, known := index[w.String()]; !known {
			w.Pods = nil
			index[w.String()], workloads = len(workloads), append(workloads, w)
		}
		for _, pod := range d.pods.Pods {
			if key, merged := [2]string{w.Namespace, pod.Name}, &workloads[index[w.String()]]; !seen[key] {
				merged.Pods, seen[key] = append(merged.Pods, pod), true
			}
		}
	}
	slices.SortStableFunc(workloads, func(a, b Workload) int { return cmp.Compare(a.Tier(), b.Tier()) })
	return workloads, len(seen)
}

func (d dependent) isEvictable() bool { return d.pods != nil && d.pods.Stays() == "" }

func (j job) restartsPods() bool {
	return !slices.ContainsFunc(j.controlPlanes, func(n Node) bool { return !n.Variables.RestartPods })
}

// evict is tried once for each phase in a run. The pods that are still there afterwards are named.
func (r rotation) evict(phase string, all dependents) Round {
	name, node := phase+" eviction", r.controlPlanes[0]
	workloads, pods := all.evictable()
	if pods == 0 || !r.restartsPods() || slices.Contains(r.goal.Previous, name) {
		return Round{}
	}
	line := fmt.Sprintf("%s: evict the pods that have to move, within their budgets. Pods: %d. Workloads: %d", phase, pods, len(workloads))
	return Round{
		Pending: true, Work: map[string]Work{node.Name(): {Paths: node.Variables.Paths(), Evict: workloads}},
		Progress: jobs.Progress{Phase: name, Summary: []string{line}},
	}
}

// evictOldTrusters lets the cross-signed CA go in the same run.
func (r rotation) evictOldTrusters() (Round, error) {
	if r.back || !r.restartsPods() || len(r.lingering())+len(r.moves[ClusterCA].from) == 0 {
		return Round{}, nil
	}
	return r.evict("retire", r.oldTrusters()), nil
}

// afterEvicting is for the rehearsal, in which each of those pods has a successor.
func (u Use) afterEvicting(evicted []Workload, now time.Time) Use {
	if len(evicted) == 0 || u.Objects == nil {
		return u
	}
	objects, moved := *u.Objects, map[string]bool{}
	for _, w := range evicted {
		moved[w.String()] = true
	}
	objects.Workloads, u.Objects = slices.Clone(objects.Workloads), &objects
	for i, w := range objects.Workloads {
		if moved[w.String()] {
			objects.Workloads[i].Pods = slices.Clone(w.Pods)
			for k := range w.Pods {
				objects.Workloads[i].Pods[k].Start = now
			}
		}
	}
	return u
}
