package live

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"clustercerts/internal/state"
)

// unnamedLeader stands for the leader of a follower whose metrics say only that it has one.
const unnamedLeader = math.MaxUint64

var (
	gauge    = regexp.MustCompile(`(?m)^(etcd_(?:server|mvcc)_\w+) (\S+)$`)
	serverID = regexp.MustCompile(`(?m)^etcd_server_id\{server_id="([0-9a-f]+)"\}`)
)

// statusFromMetrics needs no etcd user. From 3.6.0 to 3.6.11, Status wants the root role once RBAC is on.
func (a *api) statusFromMetrics(ctx context.Context, endpoint string) (memberStatus, error) {
	page, _, err := get(ctx, a.clientFor(endpoint), endpoint+"/metrics")
	if err != nil {
		return memberStatus{}, fmt.Errorf("it denies its status to this certificate, and %w", err)
	}
	gauges := map[string]uint64{}
	for _, match := range gauge.FindAllStringSubmatch(string(page), -1) {
		value, _ := strconv.ParseFloat(match[2], 64)
		gauges[match[1]] = uint64(value)
	}
	id := serverID.FindSubmatch(page)
	if id == nil {
		return memberStatus{}, errors.New("it denies its status to this certificate, and its metrics name no member")
	}
	status := memberStatus{
		applied: gauges["etcd_server_proposals_applied_total"], committed: gauges["etcd_server_proposals_committed_total"],
		size: gauges["etcd_mvcc_db_total_size_in_bytes"],
	}
	if status.id, err = strconv.ParseUint(string(id[1]), 16, 64); gauges["etcd_server_is_leader"] == 1 {
		status.leader = status.id
	} else if gauges["etcd_server_has_leader"] == 1 {
		status.leader = unnamedLeader
	}
	// The metrics have no alarms. This page fails on one, and names it.
	health, _, healthErr := get(ctx, a.clientFor(endpoint), endpoint+"/health?serializable=true&exclude=NOSPACE")
	if status.corrupt = strings.Contains(string(health), "CORRUPT"); len(health) == 0 {
		err = errors.Join(err, healthErr)
	}
	return status, err
}

// nameLeader gives such followers the leader that the other members name, or none.
func nameLeader(members []state.Member) {
	var named state.Membership
	for _, member := range members {
		if member.Leader != unnamedLeader {
			named.Members = append(named.Members, member)
		}
	}
	for i, member := range members {
		if member.Leader == unnamedLeader {
			members[i].Leader = named.Leader()
		}
	}
}
