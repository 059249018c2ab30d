package live

import (
	"path"
	"slices"
	"strings"
	"time"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
)

const livePods = "status.phase!=Succeeded,status.phase!=Failed"

type pod struct {
	Metadata metadata
	Spec     struct {
		NodeName                      string
		TerminationGracePeriodSeconds int
		Containers, InitContainers    []struct{ ReadinessProbe, StartupProbe *struct{} }
		Volumes                       []struct {
			EmptyDir, PersistentVolumeClaim *struct{}
			HostPath                        struct{ Path string }
			Secret                          struct{ SecretName string }
			Projected                       struct {
				Sources []struct{ ServiceAccountToken *struct{} }
			}
		}
	}
	Status struct {
		StartTime  time.Time
		Conditions []condition
	}
}

type condition struct {
	Type, Status, Reason string
	LastTransitionTime   time.Time
}

func (p pod) isReady() bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c condition) bool { return c.Type == "Ready" && c.Status == "True" })
}

// owner is a Deployment, DaemonSet, StatefulSet or ReplicaSet.
type owner struct {
	Metadata metadata
	Spec     struct {
		Replicas                 int
		Paused                   bool
		Selector                 struct{ MatchLabels map[string]string }
		Strategy, UpdateStrategy struct {
			Type          string
			RollingUpdate struct{ Partition int }
		}
	}
	Status struct{ DesiredNumberScheduled int }
}

func (o owner) ignoresRollout() bool {
	return o.Spec.Paused || o.Spec.UpdateStrategy.Type == "OnDelete" || o.Spec.UpdateStrategy.RollingUpdate.Partition > 0
}

func (o owner) wants() int { return o.Spec.Replicas + o.Status.DesiredNumberScheduled }

func (a API) workloads(tokenSecrets map[string]pki.KeyID, pluginDirs []string) ([]kubeplan.Workload, error) {
	var workloads []kubeplan.Workload
	index := map[string]int{}
	err := each(a, "/api/v1/pods", livePods, func(p pod) {
		its := p.workload(tokenSecrets, pluginDirs)
		if !its.HasToken && !its.UsesEtcd && !its.UsesTypha || p.Status.StartTime.IsZero() || !p.Metadata.DeletionTimestamp.IsZero() {
			return
		}
		if _, known := index[its.String()]; !known {
			index[its.String()], workloads = len(workloads), append(workloads, its)
		}
		w, one := &workloads[index[its.String()]], kubeplan.Pod{Name: p.Metadata.Name, Start: p.Status.StartTime}
		if w.Kind == kubeplan.DaemonSet {
			one.Node = p.Spec.NodeName
		}
		if w.Pods, w.HasEmptyDir = append(w.Pods, one), w.HasEmptyDir || its.HasEmptyDir; p.isReady() {
			w.Ready++
		}
	})
	for _, kind := range []string{kubeplan.DaemonSet, kubeplan.Deployment, kubeplan.StatefulSet} {
		if err != nil || !slices.ContainsFunc(workloads, func(w kubeplan.Workload) bool { return w.Kind == kind }) {
			continue
		}
		err = each(a, "/apis/apps/v1/"+kind+"s", "", func(o owner) {
			if i, known := index[kubeplan.Workload{Namespace: o.Metadata.Namespace, Kind: kind, Name: o.Metadata.Name}.String()]; known {
				workloads[i].IgnoresRollout = o.ignoresRollout()
			}
		})
	}
	return workloads, err
}

func (p pod) workload(tokenSecrets map[string]pki.KeyID, pluginDirs []string) kubeplan.Workload {
	w := p.owner()
	for _, volume := range p.Spec.Volumes {
		for _, source := range volume.Projected.Sources {
			w.HasToken = w.HasToken || source.ServiceAccountToken != nil
		}
		mounted := path.Clean(volume.HostPath.Path)
		w.HasToken = w.HasToken || tokenSecrets[w.Namespace+"/"+volume.Secret.SecretName] != ""
		w.UsesTypha = w.UsesTypha || kubeplan.IsTyphas(w.Namespace, volume.Secret.SecretName)
		w.UsesEtcd = w.UsesEtcd || slices.Contains(pluginDirs, mounted)
		w.MountsCNI = w.MountsCNI || strings.HasPrefix(mounted, "/etc/cni") || strings.HasPrefix(mounted, "/opt/cni")
		w.HasEmptyDir = w.HasEmptyDir || volume.EmptyDir != nil
	}
	return w
}

// owner takes an operator's pod for a bare one: nothing says that it would come back.
func (p pod) owner() kubeplan.Workload {
	w := kubeplan.Workload{Namespace: p.Metadata.Namespace, Kind: kubeplan.BarePod, Name: p.Metadata.Name}
	for _, owner := range p.Metadata.OwnerReferences {
		deployment, isDeployed := strings.CutSuffix(owner.Name, "-"+p.Metadata.Labels["pod-template-hash"])
		switch kind := strings.ToLower(owner.Kind); {
		case owner.APIVersion != "apps/v1":
			w.OfJob = w.OfJob || owner.Kind == "Job"
		case kind == kubeplan.ReplicaSet && isDeployed:
			w.Kind, w.Name = kubeplan.Deployment, deployment
		case kind == kubeplan.ReplicaSet, kind == kubeplan.DaemonSet, kind == kubeplan.StatefulSet:
			w.Kind, w.Name, w.IgnoresRollout = kind, owner.Name, kind == kubeplan.ReplicaSet
		}
	}
	return w
}
