package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

func (w *world) allowEvictions() Goal {
	for i := range w.nodes {
		w.nodes[i].Variables.RestartPods = true
	}
	return w.from()
}

func (w *world) evictions(pod string) int {
	return len(rules.Filter(w.history, func(line string) bool { return line == "evict "+pod }))
}

func TestWithLeaveToEvictOneRunGoesToTheEnd(t *testing.T) {
	w := newWorld(t, 0)
	old, goal := w.keys(), w.allowEvictions()
	last := w.mustRun(goal)
	w.requireClosed()
	w.requireNoneOf(old)
	assert.True(t, w.takesToken(w.nodes[0], w.pods[1].held))
	assert.Empty(t, last.Dependents)

	w.mustRun(goal)
	assert.Equal(t, 2, w.evictions("reads-once"), "once for the token, once for the CA, and not in a second run")
}

func TestKilledAfterEachStepARotationThatEvictsResumes(t *testing.T) {
	if testing.Short() {
		t.Skip("NOT RUN: slow")
	}
	t.Parallel()
	eachKill(t, (*world).allowEvictions, func(w *world, goal Goal, old map[pki.KeyID]string) {
		w.mustRun(goal)
		w.requireClosed()
		w.requireNoneOf(old)
	})
}

func TestPodsThatCannotBeEvictedStillStopTheRotation(t *testing.T) {
	w := newWorld(t, 0)
	w.pods[0].hasEmptyDir, w.pods[1].guarded = true, true
	stop := w.refusal(w.allowEvictions())
	assert.Equal(t, finding.DependentsRemain, stop.Code)
	assert.Regexp(t, `deployment/reloads  # .*emptyDir`, stop.Message)
	assert.Contains(t, stop.Message, "deployment/reads-once")
	assert.Equal(t, []int{0, 1}, []int{w.evictions("reloads"), w.evictions("reads-once")})
}

func TestCheckModeShowsBothEvictionsAndTheEnd(t *testing.T) {
	w := newWorld(t, 0)
	goal := w.allowEvictions()
	goal.DryRun = true
	round, err := NextFor(w.survey(), goal)
	require.NoError(t, err)
	assert.Regexp(t, `(?s)then reissue: evict.*Pods: 2.*then retire: evict.*stop serving the cross-signed.*evicts the pods of these`,
		strings.Join(round.Summary, "\n"))
	assert.NotContains(t, strings.Join(round.Summary, "\n"), "the run stops")
}

// stopsFor is the round that stops for these workloads, and for these kubeconfigs on the worker.
func stopsFor(t *testing.T, workloads []Workload, logins ...string) (Round, string) {
	w := newWorld(t, 0)
	w.mustRun(until("reissue"))
	cluster := w.survey()
	cluster.Nodes[0].Observed.Use.Objects.Workloads = workloads
	for _, path := range logins {
		cluster.Nodes[2].Observed.Use.Plugins = append(cluster.Nodes[2].Observed.Use.Plugins, PluginLogin{Path: path, TokenKey: "first sa"})
	}
	round, err := NextFor(cluster, rotate.After("reissue proof"))
	require.Error(t, err)
	return round, err.Error()
}

func commands(round Round) (all []string) {
	for _, d := range round.Dependents {
		all = append(all, d.Command)
	}
	return all
}

func TestEachCommandFitsItsWorkload(t *testing.T) {
	two := []Pod{{Name: "a"}, {Name: "b"}}
	round, _ := stopsFor(t, []Workload{
		{Namespace: "apps", Kind: StatefulSet, Name: "vault", Pods: two, HasToken: true, IgnoresRollout: true, Ready: 2},
		{Namespace: "apps", Kind: BarePod, Name: "a1", Pods: []Pod{{Name: "a1"}}, HasToken: true},
		{Namespace: "kube-system", Kind: Deployment, Name: "coredns", Pods: two, HasToken: true},
		{Namespace: "kube-system", Kind: DaemonSet, Name: "kube-proxy", Pods: two, HasToken: true},
		{Namespace: "net", Kind: DaemonSet, Name: "agent", Pods: two, HasToken: true, MountsCNI: true},
	})
	const wait = " --ignore-not-found && sleep 2 && " +
		"kubectl -n apps wait statefulset/vault --for=jsonpath={.status.readyReplicas}=2 --timeout=10m"
	assert.Equal(t, []string{
		"kubectl -n net rollout restart daemonset/agent",
		"kubectl -n kube-system rollout restart daemonset/kube-proxy",
		"kubectl -n kube-system rollout restart deployment/coredns",
		"kubectl -n apps delete pod a" + wait, "kubectl -n apps delete pod b" + wait,
		"kubectl -n apps delete pod a1 --ignore-not-found",
	}, commands(round))
}

func TestAPluginsLoginNamesTheSetThatRunsOnItsNode(t *testing.T) {
	set := func(name, node string) Workload {
		return Workload{Namespace: "kube-system", Kind: DaemonSet, Name: name, MountsCNI: true, Pods: []Pod{{Name: name + "-x", Node: node}}}
	}
	round, _ := stopsFor(t, []Workload{
		set("kube-multus-containerd-amd64", "cp1"), set("kube-multus-crio-arm64", "w1"), set("kube-router", "w1"), set("cilium", "w1"),
	}, "/etc/cni/net.d/multus.d/multus.kubeconfig", "/var/lib/kube-router/kubeconfig", "/etc/cni/net.d/calico-kubeconfig")
	assert.Equal(t, []string{
		"kubectl -n kube-system rollout restart daemonset/kube-multus-crio-arm64",
		"kubectl -n kube-system rollout restart daemonset/kube-router",
		"# restart its writer, or remove it",
	}, commands(round))
}

func TestTheOutputIsCutAndTheResultIsNot(t *testing.T) {
	var workloads []Workload
	for i := range 600 {
		workloads = append(workloads, Workload{Namespace: fmt.Sprint("team", i), Kind: Deployment, Name: "app", Pods: []Pod{{}}, HasToken: true})
	}
	round, message := stopsFor(t, workloads)
	assert.Len(t, round.Dependents, 600)
	assert.Equal(t, 200, strings.Count(message, "rollout restart"))
	assert.Contains(t, message, "and 400 more. With certs_result_file")
}
