package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/state"
)

// Every combination is tried, for up to seven members. The order of the others does not matter.
func TestNoCombinationOfMemberStatesLetsTheGateBreakQuorum(t *testing.T) {
	const leader, committed = 99, 10
	states := []state.Member{
		{Name: "healthy", Leader: leader, Applied: committed},
		{Name: "down", Leader: leader, Applied: committed, Problem: "refused"},
		{Name: "leaderless", Applied: committed},
		{Name: "behind", Leader: leader, Applied: committed - 1},
		{Name: "deposed", Leader: leader - 1, Applied: committed - 1},
		{Name: "corrupt", Leader: leader, Applied: committed, Corrupt: true},
		{Name: "learner", Leader: leader, Applied: committed, IsLearner: true},
	}
	var grow func(members []state.Member, from int)
	grow = func(members []state.Member, from int) {
		count, others := map[string]int{}, map[string]int{}
		for i, member := range members {
			if count[member.Name]++; i > 0 {
				others[member.Name]++
			}
		}
		safe := 2*others["healthy"] > len(members)-count["learner"] && count["corrupt"] == 0
		allowed := Gate(state.EtcdProcess{Cluster: state.Membership{Self: 1, Members: members, Committed: committed}}) == nil
		// While members follow two leaders, it may refuse what would be safe.
		if allowed != safe && (allowed || count["deposed"] == 0) {
			t.Errorf("allowed: %v, for a %s member among %v", allowed, members[0].Name, others)
		}
		for i := from; i < len(states) && len(members) < 7; i++ {
			next := states[i]
			next.ID = uint64(len(members) + 1)
			grow(append(members, next), i)
		}
	}
	for _, own := range states {
		own.ID = 1
		grow([]state.Member{own}, 0)
	}
}

func TestTheGateRefusesAMemberListThatItIsNotIn(t *testing.T) {
	var members []state.Member
	for id := range uint64(3) {
		members = append(members, state.Member{ID: id + 1, Name: fmt.Sprint("e", id), Leader: 1})
	}
	for _, self := range []uint64{0, 4} {
		cluster := state.Membership{Self: self, Members: members}
		require.ErrorContains(t, Gate(state.EtcdProcess{Cluster: cluster}), "not in the live member list")
	}
	unread := state.Membership{Self: 1, Problem: "timeout"}
	require.ErrorContains(t, Gate(state.EtcdProcess{Cluster: unread}), "cannot read the member list: timeout\nhint: run recover_etcd.yml")
	assert.Regexp(t, "run kube_certs.yml .* set kube_certs_allow_outage", Gate(state.EtcdProcess{Cluster: unread, OfKubeadm: true}))
}
