package live

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	kubeplan "clustercerts/internal/kube/plan"
)

type object = map[string]any

// fakeSet is a workload with its controller. A new pod is Ready from the second look at it, unless the set is broken.
type fakeSet struct {
	kind, name, service string
	size, budget        int
	broken              bool
	pods                []*fakePod
	// leastReady is the lowest that it has been.
	leastReady int
}

type fakePod struct {
	name  string
	looks int
}

func (s *fakeSet) ready() (count int) {
	for _, p := range s.pods {
		if p.looks > 1 {
			count++
		}
	}
	return count
}

type fakeAPI struct {
	sync.Mutex
	API
	sets    []*fakeSet
	made    int
	evicted []string
	// mostDown is how many sets have lacked a Ready pod at once.
	mostDown int
}

func newFakeAPI(t *testing.T, sets ...*fakeSet) *fakeAPI {
	t.Parallel()
	f, mux := &fakeAPI{sets: sets}, http.NewServeMux()
	for _, s := range sets {
		for s.leastReady = s.size; len(s.pods) < s.size; {
			f.add(s).looks = 2
		}
	}
	handle := func(pattern string, answer func(*http.Request) (int, any)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			f.Lock()
			defer f.Unlock()
			status, body := answer(r)
			w.WriteHeader(status)
			_ = json.NewEncoder(w).Encode(body)
		})
	}
	handle("GET /api/v1/pods", f.list)
	handle("GET /api/v1/namespaces/kube-system/pods", f.list)
	handle("POST /api/v1/namespaces/kube-system/pods/{name}/eviction", f.eviction)
	handle("GET /apis/apps/v1/{kind}", func(*http.Request) (int, any) { return http.StatusOK, object{} })
	handle("GET /apis/apps/v1/namespaces/kube-system/{kind}/{name}", func(r *http.Request) (int, any) {
		s := f.sets[slices.IndexFunc(f.sets, func(s *fakeSet) bool { return s.name == r.PathValue("name") })]
		return http.StatusOK, object{"spec": object{"replicas": s.size, "selector": object{"matchLabels": object{"app": s.name}}}}
	})
	handle("GET /apis/discovery.k8s.io/v1/endpointslices", f.endpoints)
	server := httptest.NewTLSServer(mux)
	t.Cleanup(server.Close)
	f.API = API{address: server.Listener.Addr().String(), config: &tls.Config{RootCAs: x509.NewCertPool()}}
	f.config.RootCAs.AddCert(server.Certificate())
	return f
}

func (f *fakeAPI) add(s *fakeSet) *fakePod {
	f.made++
	s.pods = append(s.pods, &fakePod{name: fmt.Sprint(s.name, ".", f.made)})
	return s.pods[len(s.pods)-1]
}

func (f *fakeAPI) list(r *http.Request) (int, any) {
	var items []object
	for _, s := range f.sets {
		if selector := r.FormValue("labelSelector"); selector != "" && selector != "app="+s.name {
			continue
		}
		for _, p := range s.pods {
			if !s.broken {
				p.looks++
			}
			owner := object{"apiVersion": "apps/v1", "kind": s.kind, "name": s.name}
			ready := object{"type": "Ready", "status": map[bool]string{true: "True"}[p.looks > 1]}
			items = append(items, object{
				"metadata": object{"namespace": "kube-system", "name": p.name, "uid": p.name, "ownerReferences": []object{owner}},
				"spec": json.RawMessage(`{"volumes": [{"projected": {"sources": [{"serviceAccountToken": {}}]}},
					{"hostPath": {"path": "/etc/` + s.name + `/certs"}}]}`),
				"status": object{"startTime": "2020-01-01T00:00:00Z", "conditions": []object{ready}},
			})
		}
	}
	return http.StatusOK, object{"items": items}
}

func (f *fakeAPI) endpoints(*http.Request) (int, any) {
	var items []object
	for _, s := range slices.DeleteFunc(slices.Clone(f.sets), func(s *fakeSet) bool { return s.service == "" }) {
		items = append(items, object{
			"metadata":  object{"labels": object{"kubernetes.io/service-name": s.service}},
			"endpoints": []object{{"targetRef": object{"namespace": "kube-system", "name": s.pods[0].name}}},
		})
	}
	return http.StatusOK, object{"items": items}
}

func (f *fakeAPI) eviction(r *http.Request) (int, any) {
	name, _, _ := strings.Cut(r.PathValue("name"), ".")
	s := f.sets[slices.IndexFunc(f.sets, func(s *fakeSet) bool { return s.name == name })]
	if s.ready() <= s.budget {
		return http.StatusTooManyRequests, nil
	}
	s.pods = slices.DeleteFunc(s.pods, func(p *fakePod) bool { return p.name == r.PathValue("name") })
	f.add(s)
	f.evicted, s.leastReady = append(f.evicted, name), min(s.leastReady, s.ready())
	f.mostDown = max(f.mostDown, len(slices.DeleteFunc(slices.Clone(f.sets), func(s *fakeSet) bool { return s.ready() == s.size })))
	return http.StatusCreated, nil
}

func (f *fakeAPI) listed(t *testing.T) []kubeplan.Workload {
	workloads, err := f.workloads(nil, nil)
	require.NoError(t, err)
	return workloads
}

var brief = Patience{Ready: 3 * time.Second}

func TestTheNetworkGoesFirstAndOnlyAFewWorkloadsAtOnce(t *testing.T) {
	var sets []*fakeSet
	for _, name := range strings.Fields("a b c d e f g h coredns kube-proxy calico-node") {
		sets = append(sets, &fakeSet{kind: "DaemonSet", name: name, size: 1})
	}
	f := newFakeAPI(t, sets...)
	evicted, left, err := f.Evict(f.listed(t), brief)
	require.NoError(t, err)
	assert.Equal(t, 11, evicted)
	assert.Empty(t, left)
	assert.Equal(t, []string{"calico-node", "kube-proxy", "coredns"}, f.evicted[:3])
	assert.LessOrEqual(t, f.mostDown, workloadsAtOnce)
}

func TestALargeSetLosesATenthAndAStatefulSetOnePod(t *testing.T) {
	large, stateful := &fakeSet{kind: "DaemonSet", name: "large", size: 20}, &fakeSet{kind: "StatefulSet", name: "db", size: 20}
	f := newFakeAPI(t, large, stateful)
	workloads := f.listed(t)
	workloads[0].Pods, workloads[1].Pods = workloads[0].Pods[:5], workloads[1].Pods[:3]
	evicted, _, err := f.Evict(workloads, brief)
	require.NoError(t, err)
	assert.Equal(t, []int{8, 18, 19}, []int{evicted, large.leastReady, stateful.leastReady})
}

func TestWorkloadsBehindOneServiceTakeTurns(t *testing.T) {
	f := newFakeAPI(t, &fakeSet{kind: "StatefulSet", name: "blue", service: "web", size: 1},
		&fakeSet{kind: "StatefulSet", name: "green", service: "web", size: 1})
	evicted, _, err := f.Evict(f.listed(t), brief)
	require.NoError(t, err)
	assert.Equal(t, []int{2, 1}, []int{evicted, f.mostDown})
}

func TestABudgetHoldsOnlyItsOwnWorkload(t *testing.T) {
	f := newFakeAPI(t, &fakeSet{kind: "StatefulSet", name: "db", size: 2, budget: 2}, &fakeSet{kind: "ReplicaSet", name: "web", size: 2})
	_, left, err := f.Evict(f.listed(t), brief)
	require.NoError(t, err)
	assert.Equal(t, []string{"kube-system/statefulset/db: its disruption budget does not let db.2 go"}, left)
	assert.Equal(t, []string{"web", "web"}, f.evicted)
}

func TestASuccessorThatIsNotReadyEndsItAndASecondRunTakesNoOtherPod(t *testing.T) {
	f := newFakeAPI(t, &fakeSet{kind: "DaemonSet", name: "cilium", size: 30, broken: true}, &fakeSet{kind: "ReplicaSet", name: "web", size: 2})
	workloads := f.listed(t)
	for range 2 {
		_, _, err := f.Evict(workloads, brief)
		require.ErrorContains(t, err, "kube-system/daemonset/cilium has not come back: not Ready: cilium.33")
		assert.Equal(t, []string{"cilium"}, f.evicted)
	}
}

func TestAPluginOnEtcdMovesWholeOrTheRotationStops(t *testing.T) {
	f := newFakeAPI(t, &fakeSet{kind: "DaemonSet", name: "cilium", size: 2}, &fakeSet{kind: "DaemonSet", name: "calico", size: 1, budget: 1})
	evicted, err := f.EvictEtcdUsers([]string{"/etc/cilium/certs"}, brief)
	require.NoError(t, err)
	assert.Equal(t, 2, evicted)

	_, err = f.EvictEtcdUsers([]string{"/etc/calico/certs"}, brief)
	require.ErrorContains(t, err, "calico: its disruption budget")
	_, err = f.EvictEtcdUsers([]string{"/elsewhere"}, brief)
	require.ErrorContains(t, err, "none mounts /elsewhere")
}
