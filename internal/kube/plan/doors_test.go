package plan

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
)

const aToken = "kube-system/bootstrap-token-abcdef"

// whole is the goal of the last part of rotate_all.yml that is Kubernetes'.
func (w *world) whole(goal Goal) Goal {
	goal.Part = jobs.Look
	goal.Record = w.mustRun(goal).Record
	goal.Part, goal.JoinSecrets = jobs.Open, nil
	w.mustRun(goal)
	goal.Part = jobs.Replace
	return goal
}

func TestKilledAfterAnyStepNoBootstrapTokenMeetsTheNewCA(t *testing.T) {
	t.Parallel()
	eachKill(t, func(w *world) Goal {
		w.joins = map[string]time.Time{aToken: w.now, "kube-system/kubeadm-certs": w.now}
		return w.whole(fromNow(w))
	}, func(w *world, goal Goal, _ map[pki.KeyID]string) {
		assert.True(t, len(w.joins) == 0 || goal.From.Names(w.ca().Leaf()) && !readStanding(w.nodes).retiring())
		if readStanding(w.nodes).record != nil {
			w.joins["kube-system/bootstrap-token-during"] = w.now
		}
		w.mustRun(goal)
		assert.Empty(t, w.joins)
	})
}

func TestAfterTheJobOnlyATokenFromBeforeItIsDeleted(t *testing.T) {
	w := newWorld(t, 0)
	before := w.now.Add(-time.Second)
	goal := w.whole(fromNow(w))
	w.mustRun(goal)

	w.joins = map[string]time.Time{"kube-system/bootstrap-token-restored": before, aToken: w.now}
	w.mustRun(goal)

	assert.Equal(t, []string{aToken}, slices.Collect(maps.Keys(w.joins)))
}

func TestARotationOfKubernetesAloneLeavesTheTokens(t *testing.T) {
	w := newWorld(t, 0)
	w.joins = map[string]time.Time{aToken: w.now}
	w.mustRun(rotateNow)
	assert.Len(t, w.joins, 1)
}

func TestTheRecordHasTheSecretsFromBeforeTheJobAndNoLaterOne(t *testing.T) {
	w := newWorld(t, 0)
	goal := fromNow(w)
	w.nodes[1].Observed.Use.JoinSecrets, goal.JoinSecrets = []string{"the host's"}, []string{"the inventory's"}
	first := w.whole(goal)

	w.nodes[1].Observed.Use.JoinSecrets, goal.JoinSecrets = []string{"new"}, []string{"new"}
	assert.False(t, w.whole(goal).Record.Over)
	w.mustRun(first)

	again := w.whole(goal)
	assert.True(t, again.Record.Over)
	assert.Equal(t, []string{"the host's", "the inventory's"}, w.survey().SpentSecrets(again))
}

func TestATokenSecretIsMadeAnewOnlyWhenTheJobThenGoesOn(t *testing.T) {
	w := newWorld(t, 0)
	w.tokens = map[string]pki.KeyID{"default/ci": "first sa"}
	goal := w.whole(w.from())
	assert.Contains(t, w.refusal(goal).Message, "patch secret ci")

	for i := range w.nodes {
		w.nodes[i].Variables.RestartPods = true
	}
	w.nodes[0].Observed.Use.Plugins = []PluginLogin{{Path: "/etc/cni/net.d/unknown-kubeconfig", TokenKey: "first sa"}}
	assert.Contains(t, w.refusal(goal).Message, "Nothing is broken yet")
	assert.Equal(t, pki.KeyID("first sa"), w.tokens["default/ci"])

	w.nodes[0].Observed.Use.Plugins = nil
	w.mustRun(goal)
	assert.True(t, w.takesToken(w.nodes[0], w.tokens["default/ci"]))
	w.requireClosed()
}

func TestKubespraysMetricsServerDoesNotStopTheJobButItsRegistryDoes(t *testing.T) {
	for name, stays := range map[string]bool{"metrics-server": false, "ebs-csi-controller": false, "registry": true} {
		assert.Equal(t, stays, Workload{Namespace: "kube-system", Kind: Deployment, Name: name, HasEmptyDir: true}.Stays() != "", name)
	}
	assert.NotEmpty(t, Workload{Namespace: "shop", Kind: Deployment, Name: "metrics-server", HasEmptyDir: true}.Stays())
}

// The encryption key's part goes by that time, and would otherwise replace its key on every repeat.
func TestARepeatOfRotateAllFindsTheTimeOfTheFirstRunsDraft(t *testing.T) {
	w := newWorld(t, 0)
	goal := w.from()
	goal.Part, goal.Regardless = jobs.Look, true
	drafted := w.mustRun(goal).Record
	for _, part := range []jobs.Part{jobs.Open, jobs.Replace} {
		w.pass(time.Minute)
		later := goal
		later.Part, later.Record = part, drafted
		w.mustRun(later)
	}
	found := w.mustRun(goal).Record
	assert.True(t, found.Over)
	assert.Equal(t, drafted.Began, found.Began)
}
