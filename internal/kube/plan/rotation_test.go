package plan

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

var (
	histories = flag.Int("histories", 6, "how many seeded histories of rotations to play")
)

var (
	converge  = Goal{Name: "converge"}
	renew     = Goal{Name: "renew"}
	rotate    = Goal{Name: "rotate"}
	rotateNow = Goal{Name: "rotate", Regardless: true}
)

func until(phase string) Goal { return Goal{Name: "rotate", Until: phase} }

func (w *world) refusal(goal Goal) *finding.Refusal {
	w.t.Helper()
	_, _, err := w.run(goal, never)
	refusal, refused := errors.AsType[*finding.Refusal](err)
	w.require(refused, "the run was not refused: %v", err)
	return refusal
}

// follow runs the job to its end as an operator would, who restarts the pods when told to.
func (w *world) follow(goal Goal) {
	w.t.Helper()
	if _, _, err := w.run(goal, never); err != nil {
		refusal, refused := errors.AsType[*finding.Refusal](err)
		w.require(refused && refusal.Code == finding.DependentsRemain, "%v", err)
		w.restartPods()
		w.mustRun(goal)
	}
	w.restartPods()
	w.mustRun(until("finish"))
	w.requireClosed()
}

func (w *world) requireNoneOf(old map[pki.KeyID]string) {
	w.t.Helper()
	for key, where := range w.keys() {
		w.require(old[key] == "", "%s is from before", where)
	}
	for _, server := range w.controlPlanes() {
		for key := range old {
			w.require(!w.takesToken(server, key), "%s takes old tokens", server.Name())
		}
	}
}

func (w *world) from() Goal {
	return Goal{Name: "rotate", From: pki.Thumbprint(strings.ReplaceAll(pki.Fingerprint(w.ca().Leaf()), ":", ""))}
}

func TestARotationNamesThePodsAndWaitsForThem(t *testing.T) {
	w := newWorld(t, 0)
	old, goal := w.keys(), w.from()

	stop := w.refusal(goal)
	assert.Equal(t, finding.DependentsRemain, stop.Code)
	assert.Contains(t, stop.Message, "kubectl -n default rollout restart deployment/reads-once")
	assert.True(t, w.takesToken(w.nodes[0], w.pods[1].held))

	w.restartPods()
	assert.Contains(t, w.mustRun(goal).Warnings[0], "rollout restart deployment/reloads", "they still trust only the old CA")
	w.requireNoneOf(old)
	assert.True(t, w.nodes[0].Observed.Use.Timer.Held)

	w.follow(goal)
	before := len(w.history)
	w.mustRun(goal)
	assert.Len(t, w.history, before+1, "the same command again does nothing")
}

func TestRotateNowBreaksOnlyThePodThatReadItsTokenOnce(t *testing.T) {
	w := newWorld(t, 0)
	w.mustRun(rotateNow)
	assert.False(t, w.takesToken(w.nodes[0], w.pods[1].held))
	assert.Contains(t, strings.Join(w.history, "\n"), "are about to be shut out: kubectl -n default rollout restart deployment/reloads")
}

func TestASecondRotationKeepsTheWayToPodsFromBeforeTheFirst(t *testing.T) {
	w := newWorld(t, 0)
	w.mustRun(rotateNow)
	second := w.keys()
	w.mustRun(rotateNow)
	w.requireNoneOf(second)
	assert.Len(t, w.nodes[0].Observed.Credentials[APIServerCert].Cert.Certs, 3)
	w.follow(until("finish"))
}

func TestEachTargetRotatesAlone(t *testing.T) {
	for target, files := range map[string][]string{
		"sa":             {"sa.key"},
		"front-proxy-ca": {"front-proxy-ca.key", "front-proxy-client"},
		"etcd-ca":        {"apiserver-etcd-client", "etcd/ca.key", "etcd/healthcheck-client", "etcd/peer", "etcd/server"},
	} {
		t.Run(target, func(t *testing.T) {
			w := newWorld(t, 0)
			old, changed := w.keys(), map[string]bool{}
			w.follow(Goal{Name: "rotate", Targets: []string{target}})
			for key, where := range w.keys() {
				if old[key] == "" {
					changed[strings.Fields(where)[1]] = true
				}
			}
			assert.Equal(t, files, slices.Sorted(maps.Keys(changed)))
		})
	}
}

// eachKill kills the job before each of its writes and restarts in turn. The short tests take every 17th.
func eachKill(t *testing.T, prepare func(*world) Goal, then func(w *world, goal Goal, old map[pki.KeyID]string)) {
	stride := 1
	if testing.Short() {
		stride = 17
	}
	for steps, killed := 0, true; killed; steps += stride {
		w := newWorld(t, uint64(steps))
		if steps%2 == 1 {
			w.pointFlagsElsewhere()
		}
		old, goal := w.keys(), prepare(w)
		var err error
		_, killed, err = w.run(goal, steps)
		w.require(err == nil, "%v", err)
		then(w, goal, old)
	}
}

func fromNow(w *world) Goal {
	goal := w.from()
	goal.Regardless = true
	return goal
}

func TestKilledAfterEachStepARotationResumes(t *testing.T) {
	t.Parallel()
	eachKill(t, fromNow, func(w *world, goal Goal, old map[pki.KeyID]string) {
		w.follow(goal)
		w.requireNoneOf(old)
	})
}

func TestKilledAfterEachStepARotationRollsBackOrSaysThatItIsTooLate(t *testing.T) {
	t.Parallel()
	eachKill(t, fromNow, func(w *world, goal Goal, _ map[pki.KeyID]string) {
		switch s := readStanding(w.nodes); {
		case s.retiring():
			assert.Equal(t, finding.RollbackTooLate, w.refusal(until("rollback")).Code)
		case len(s.ledger) == 0:
			w.follow(until("rollback"))
			assert.True(t, goal.From.Names(w.ca().Leaf()))
			assert.Equal(t, []pki.KeyID{"first sa"}, w.nodes[1].Observed.material(AccountPublicFile).Public)
		}
	})
}

func TestKilledAfterEachStepARollbackResumes(t *testing.T) {
	t.Parallel()
	eachKill(t, func(w *world) Goal {
		w.mustRun(until("reissue"))
		return Goal{Name: "rotate", Until: "rollback", Regardless: true}
	}, func(w *world, goal Goal, old map[pki.KeyID]string) {
		w.follow(goal)
		assert.Contains(t, old, w.ca().Key())
	})
}

func TestSeededHistoriesOfRotationsEndWell(t *testing.T) {
	t.Parallel()
	for seed := range *histories {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			w := newWorld(t, uint64(seed))
			w.pointFlagsElsewhere()
			goals := []Goal{converge, renew, rotate, rotateNow, rotateNow, until("trust"), until("reissue"), until("rollback"), until("finish")}
			for range 8 {
				goal := goals[w.random.IntN(len(goals))]
				for i := range w.nodes {
					w.nodes[i].Variables.Force = goal.Name != "rotate" && w.random.IntN(2) == 0
				}
				if _, _, err := w.run(goal, w.random.IntN(150)); err != nil {
					refusal, refused := errors.AsType[*finding.Refusal](err)
					expected := []finding.Code{finding.DependentsRemain, finding.RollbackTooLate, finding.RotationOpen}
					w.require(refused && slices.Contains(expected, refusal.Code), "%v", err)
				}
				w.pass(time.Duration(w.random.IntN(200)) * time.Second)
				switch w.random.IntN(4) {
				case 0:
					w.restartPods()
				case 1:
					w.kubeadmRemakesAPIServerCert()
				}
			}
			for i := range w.nodes {
				w.nodes[i].Variables.Force = false
			}
			if readStanding(w.nodes).abandoned() {
				w.follow(until("rollback"))
			}
			w.follow(until("finish"))
			old := w.keys()
			w.follow(w.from())
			w.requireNoneOf(old)
		})
	}
}

func TestAnOrdinaryRunBetweenPhasesOnlyWarns(t *testing.T) {
	for _, phase := range []string{"stage", "trust", "reissue"} {
		w := newWorld(t, 0)
		w.mustRun(until(phase))
		round := w.mustRun(converge)
		assert.Empty(t, round.Work, phase)
		assert.Nil(t, round.Undone, phase)
		assert.Equal(t, string(finding.RotationOpen), kubeCodes(round.Findings), phase)
	}
}

func TestHostsFromAnOldBackupNeverBringTheirCABack(t *testing.T) {
	for _, phase := range []string{"", "trust", "reissue"} {
		w := newWorld(t, 0)
		old := w.keys()
		if phase != "" {
			w.mustRun(until(phase))
		}
		backups := []Host{*w.nodes[0].Observed, *w.nodes[2].Observed}
		w.follow(rotateNow)
		ca := w.ca()
		*w.nodes[0].Observed, *w.nodes[2].Observed, w.outage = backups[0], backups[1], true
		w.pass(time.Minute)
		for _, component := range Components[:5] {
			w.restart(w.nodes[0], component)
		}
		w.pass(time.Minute)

		if ordinary, err := Next(w.survey()); phase == "" {
			require.NoError(t, err)
			assert.Equal(t, finding.CARetired, ordinary.Undone.Code)
			assert.Equal(t, finding.CARetired, w.refusal(rotate).Code)
		}
		w.follow(until("finish"))
		w.outage = false
		w.checkConnections()
		assert.True(t, sameCerts(ca, w.ca()), phase)
		for key, where := range w.keys() {
			assert.True(t, old[key] == "" || strings.HasSuffix(where, " kubelet"), "%s, after %q", where, phase)
		}
	}
}

func (w *world) loseKey(ca CA) {
	for _, node := range w.controlPlanes() {
		*node.Observed = node.Observed.with(Placement{File: KeyFile(ca)}, KeyFile(ca), w.now)
	}
}

func TestWhatWouldFailLaterIsRefusedBeforeTheFirstWrite(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*world)
		goal    Goal
		code    finding.Code
	}{
		"a host is away":   {func(*world) {}, Goal{Name: "rotate", Absent: []string{"w2"}}, finding.HostAbsent},
		"ca.key is lost":   {func(w *world) { w.loseKey(ClusterCA) }, rotate, finding.OutageNeeded},
		"the CA expired":   {func(w *world) { w.pass(11 * kubeYear) }, rotate, finding.CAExpired},
		"two etcd members": {func(w *world) { w.nodes[0].Variables.AllowOutage = false }, rotate, finding.OutageNeeded},
		"one control plane": {func(w *world) {
			w.nodes = slices.Delete(w.nodes, 1, 2)
			w.nodes[0].Variables.AllowOutage = false
		}, Goal{Name: "rotate", Targets: []string{"sa"}}, finding.OutageNeeded},
		"a kubelet under another name": {func(w *world) { w.nodes[2].Observed.Kubelet.NodeName = "other" }, rotate, finding.WouldLoseClient},
		"two service account keys": {
			func(w *world) { w.nodes[1].Observed.Materials[AccountKeyFile] = Material{Key: "another"} }, rotate, finding.CADisagreed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 0)
			test.prepare(w)
			assert.Equal(t, test.code, w.refusal(test.goal).Code)
			assert.Len(t, w.history, 1)
		})
	}
}

func TestAnOpenRotationIsNotTakenForAnother(t *testing.T) {
	w := newWorld(t, 0)
	ca := w.ca()
	w.mustRun(Goal{Name: "rotate", Targets: []string{"sa"}, Until: "trust"})
	assert.Equal(t, finding.RotationOpen, w.refusal(Goal{Name: "rotate", Targets: []string{"ca", "sa"}}).Code)
	assert.Equal(t, finding.RotationOpen, w.refusal(renew).Code)
	w.follow(rotate)
	assert.Equal(t, ca, w.ca())
}

func TestWithoutTheOldKeyARotationIsAnOutageByConsent(t *testing.T) {
	w := newWorld(t, 0)
	old := w.keys()
	w.loseKey(ClusterCA)
	w.outage = true
	w.follow(rotateNow)
	w.outage = false
	w.checkConnections()
	w.requireNoneOf(old)
}

func TestAServerThatIgnoresItsFilesStopsThePhase(t *testing.T) {
	w := newWorld(t, 0)
	w.mustRun(until("trust"))
	stale := w.loaded["cp2/"+APIServer]
	stale.Materials = map[string]Material{AccountKeyFile: {Key: "first sa"}, AccountPublicFile: {Public: []pki.KeyID{"first sa"}}}
	w.loaded["cp2/"+APIServer] = stale
	assert.Contains(t, w.refusal(rotateNow).Message, "kube-apiserver on cp2 does not accept the service account key")
	assert.Equal(t, pki.KeyID("first sa"), w.nodes[0].Observed.material(AccountKeyFile).Key)
}

func TestCheckModeShowsEveryPhaseAndWhoWillHaveToMove(t *testing.T) {
	round, err := NextFor(newWorld(t, 0).survey(), Goal{Name: "rotate", DryRun: true})
	require.NoError(t, err)
	for _, text := range []string{"stage:", "then trust:", "then reissue:", "then retire:", "then finish:", "deployment/reads-once"} {
		assert.Contains(t, strings.Join(round.Summary, "\n"), text)
	}
	assert.NotEmpty(t, round.Later)
}

func TestARenewalKeepsTheKeysAndReachesEveryCopy(t *testing.T) {
	w := newWorld(t, 0)
	assert.Contains(t, w.mustRun(renew).Summary[0], "No CA is due")
	for _, age := range []time.Duration{8 * kubeYear, 11 * kubeYear} {
		eachKill(t, func(w *world) Goal {
			w.outage = true // The leaves have expired.
			w.pass(age)
			return renew
		}, func(w *world, goal Goal, old map[pki.KeyID]string) {
			w.mustRun(goal)
			w.restartPods()
			w.outage = false
			w.checkConnections()
			w.requireClosed()
			assert.Contains(t, old, w.ca().Key())
			assert.Greater(t, w.ca().Leaf().NotAfter.Sub(w.now), 9*kubeYear)
		})
	}
}

func TestAFingerprintThatNamesNoCAIsNeverTakenForARotationThatIsOver(t *testing.T) {
	w := newWorld(t, 0)
	typo := Goal{Name: "rotate", From: "0123456789ABCDEF"}
	assert.Equal(t, finding.CADiffers, w.refusal(typo).Code)
	w.follow(fromNow(w))
	assert.Equal(t, finding.CADiffers, w.refusal(typo).Code)
}

func TestOtherKeysAndLoginsOnAControlPlaneDoNotPassInSilence(t *testing.T) {
	w := newWorld(t, 0)
	for _, node := range w.controlPlanes() {
		node.Observed.Materials[AccountPublicFile] = Material{Public: []pki.KeyID{"first sa", "older sa"}}
	}
	first, alice := w.nodes[0].Observed, pki.ImagineLeaf(w.ca().Leaf(), pki.Identity{CommonName: "alice"}, pki.ImagineKey("alice"), w.now)
	context := state.SharedContext{KubeContext: state.KubeContext{User: "alice"}, Client: pki.Certs{alice}}
	first.Kubeconfigs[0].Contexts = append(first.Kubeconfigs[0].Contexts, context)
	proxy := first.Authorities[FrontProxyCA]
	proxy.Cert.Certs = append(proxy.Cert.Certs, pki.ImagineCA("theirs", "theirs", kubeYear, w.now))
	first.Authorities[FrontProxyCA] = proxy

	assert.Contains(t, w.refusal(rotate).Message, "\nkubectl --kubeconfig /root/.kube/config config delete-user alice  # ")
	assert.Contains(t, w.mustRun(rotateNow).Warnings[0], `it also holds the CA "CN=theirs"`)
	assert.False(t, w.takesToken(w.nodes[0], "older sa"))
}

func TestARotationRestartsAWorkersKubeletAndTheControllersTwice(t *testing.T) {
	for _, signsKubelets := range []bool{false, true} {
		w := newWorld(t, 0)
		for i := range w.nodes {
			w.nodes[i].Variables.SignKubelets = signsKubelets
		}
		w.mustRun(converge)
		w.history = nil

		w.follow(w.from())

		restarts := map[string]int{}
		for _, line := range w.history {
			restarts[line]++
		}
		for _, program := range []string{"kubelet on w1", ControllerManager + " on cp1", Scheduler + " on cp2"} {
			assert.Equal(t, 2, restarts["restart "+program], "%s, with signed kubelets: %t", program, signsKubelets)
		}
	}
}
