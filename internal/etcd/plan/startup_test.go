package plan

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// edited is member 1 of three, with a setting that it has not loaded.
func edited(leader uint64, down ...uint64) state.EtcdProcess {
	process := state.EtcdProcess{Service: "etcd", Running: true, Startup: state.Startup{Differing: []string{"ETCD_X"}, Edited: true}}
	process.Cluster.Self = 1
	for id := uint64(1); id <= 3; id++ {
		member := state.Member{ID: id, Leader: leader}
		if slices.Contains(down, id) {
			member.Problem = "refused"
		}
		process.Cluster.Members = append(process.Cluster.Members, member)
	}
	return process
}

func TestNewSettingsWaitForKubesprayUnlessARestartWouldCureTheMember(t *testing.T) {
	waits := func(process state.EtcdProcess, more ...finding.Finding) bool {
		return awaitsKubespray(process, append(more, StartupDrift(process.Startup)...))
	}
	assert.True(t, waits(edited(2)))
	assert.True(t, waits(edited(2, 3)), "a refusal now would keep Kubespray from correcting the value")
	assert.True(t, waits(edited(0, 2, 3)), "so it would without quorum")
	assert.False(t, waits(edited(2, 1)), "Kubespray's health check would fail on this member")
	assert.False(t, waits(edited(2), finding.Finding{Code: finding.CANotLoaded}))
}

func TestAnAilingMemberGoesFirstAndTheLeaderLast(t *testing.T) {
	events := edited(2, 1)
	events.Service = "etcd-events"
	assert.IsIncreasing(t, []string{TurnRank(edited(2, 1)), TurnRank(edited(2)), TurnRank(edited(1)), TurnRank(events)})
}
