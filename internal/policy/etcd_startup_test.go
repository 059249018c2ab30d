package policy

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

// edited is member 1 of three, with a setting that it has not loaded.
func edited(leader uint64, down ...uint64) EtcdProcess {
	process := EtcdProcess{Service: "etcd", Running: true, Startup: Startup{Differing: []string{"ETCD_X"}, Edited: true}}
	process.Cluster.Self = 1
	for id := uint64(1); id <= 3; id++ {
		member := Member{ID: id, Leader: leader}
		if slices.Contains(down, id) {
			member.Problem = "refused"
		}
		process.Cluster.Members = append(process.Cluster.Members, member)
	}
	return process
}

func TestNewSettingsWaitForKubesprayUnlessARestartWouldCureTheMember(t *testing.T) {
	waits := func(process EtcdProcess, more ...Finding) bool {
		return process.awaitsKubespray(append(more, process.Startup.Drift()...))
	}
	assert.True(t, waits(edited(2)))
	assert.True(t, waits(edited(2, 3)), "a refusal now would keep Kubespray from correcting the value")
	assert.True(t, waits(edited(0, 2, 3)), "so it would without quorum")
	assert.False(t, waits(edited(2, 1)), "Kubespray's health check would fail on this member")
	assert.False(t, waits(edited(2), Finding{Code: CANotLoaded}))
}

func TestAnAilingMemberGoesFirstAndTheLeaderLast(t *testing.T) {
	events := edited(2, 1)
	events.Service = "etcd-events"
	assert.IsIncreasing(t, []string{TurnRank(edited(2, 1)), TurnRank(edited(2)), TurnRank(edited(1)), TurnRank(events)})
}
