package live

import (
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/kubeconfig"
	"clustercerts/internal/pki"
)

// ReadyPods are the pods of this node that have a probe and were Ready, each with the time since when.
// Before Kubernetes 1.35 a kubelet's restart makes those unready until the probe passes again.
type ReadyPods struct {
	api   API
	node  string
	since map[string]time.Time
}

// NoteReadyPods asks with the kubelet's own login. Where the API does not answer, no pod serves anyone, and none is noted.
func NoteReadyPods(paths inventory.KubePaths) ReadyPods {
	file := Component{Name: kubeplan.Kubelet, Paths: paths}.Definition()
	context, err := kubeconfig.ParseCurrent(read(file))
	if err != nil {
		return ReadyPods{}
	}
	login, _ := context.Login(filepath.Dir(file))
	ca, _ := pki.ParseCerts(context.CA().Content(filepath.Dir(file)))
	api := API{address: strings.TrimSuffix(strings.TrimPrefix(context.Server(), "https://"), "/"), timeout: 2 * probeTimeout}
	api.config = &tls.Config{RootCAs: ca.Pool(), ServerName: context.TLSServerName()}
	pods := ReadyPods{api: api.as(login, nil), node: ReadKubeletSettings(paths).NodeName, since: map[string]time.Time{}}
	_ = pods.each(func(name string, ready bool, since time.Time) {
		if ready {
			pods.since[name] = since
		}
	})
	return pods
}

func (r ReadyPods) each(visit func(name string, ready bool, since time.Time)) error {
	return each(r.api, "/api/v1/pods", "status.phase=Running,spec.nodeName="+r.node, func(p pod) {
		hasProbe := false
		for _, container := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
			hasProbe = hasProbe || container.ReadinessProbe != nil || container.StartupProbe != nil
		}
		for _, condition := range p.Status.Conditions {
			if condition.Type == "Ready" && hasProbe && p.Metadata.DeletionTimestamp.IsZero() {
				visit(p.Metadata.Namespace+"/"+p.Metadata.Name, condition.Status == "True", condition.LastTransitionTime)
			}
		}
	})
}

// Await waits until each is Ready again, or gone. One that has stayed Ready may only be so because the new kubelet has yet to report.
func (r ReadyPods) Await(limit time.Duration) error {
	const timeToReport = 20 * time.Second
	if len(r.since) == 0 {
		return nil
	}
	reported := time.Now().Add(min(timeToReport, limit))
	return Await(limit, func() error {
		var waiting []string
		err := r.each(func(name string, ready bool, since time.Time) {
			if before, was := r.since[name]; was && (!ready || since.Equal(before) && time.Now().Before(reported)) {
				waiting = append(waiting, name)
			}
		})
		switch {
		case err != nil:
			return fmt.Errorf("out of sight: %w", err)
		case len(waiting) > 0:
			return errors.New("not Ready again: " + finding.Some(waiting))
		default:
			return nil
		}
	})
}

type endpoint struct {
	NodeName   string
	TargetRef  struct{ Namespace, Name string }
	Conditions struct{ Ready bool }
}

func (a API) eachEndpoint(visit func(service string, at endpoint)) error {
	return each(a, "/apis/discovery.k8s.io/v1/endpointslices", "", func(slice struct {
		Metadata  metadata
		Endpoints []endpoint
	}) {
		for _, at := range slice.Endpoints {
			visit(slice.Metadata.Namespace+"/"+slice.Metadata.Labels["kubernetes.io/service-name"], at)
		}
	})
}

// Services lists, for each service, the nodes on which it has a ready endpoint.
func (a API) Services() ([][]string, error) {
	nodes := map[string][]string{}
	err := a.eachEndpoint(func(service string, at endpoint) {
		if at.Conditions.Ready && at.NodeName != "" && !slices.Contains(nodes[service], at.NodeName) {
			nodes[service] = append(nodes[service], at.NodeName)
		}
	})
	return slices.Collect(maps.Values(nodes)), err
}
