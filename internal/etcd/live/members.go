package live

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"clustercerts/internal/state"
)

const (
	maxMembers = 100
	pollEvery  = 100 * time.Millisecond
)

// membership reads the live member list and every member's status.
func (a *api) membership(ctx context.Context) state.Membership {
	own := state.Member{}
	_, err := a.status(ctx, a.ownURL(), &own)
	timedOut := os.IsTimeout(err)
	members, err := a.list(ctx, own.Problem == "" && own.Leader != 0)
	if err != nil {
		return state.Membership{Problem: err.Error(), TimedOut: timedOut}
	}
	cluster := state.Membership{ID: a.clusterID, Members: members, Self: own.ID, TimedOut: timedOut}
	for _, member := range members {
		if cluster.Self == 0 && member.Name != "" && member.Name == a.Settings["ETCD_NAME"] {
			cluster.Self = member.ID
		}
	}
	// A working member must not look ill because its env file names a port that it has yet to open.
	advertised := cluster.Own().ClientURLs
	a.asAdvertised = own.Problem != "" && len(advertised) > 0 && advertised[0] != a.ownURL()
	hopeless := func(m state.Member) bool { return m.ID == cluster.Self && own.Problem != "" && !a.asAdvertised }
	cluster.Committed = a.statuses(ctx, &cluster, func(m state.Member) bool { return !hopeless(m) })
	if index := slices.IndexFunc(members, hopeless); index >= 0 {
		members[index].Problem = own.Problem
	}
	// Under writes, a healthy member is always a moment behind. One that is cut off stays behind.
	behind := func(m state.Member) bool { return m.Problem == "" && m.Leader != 0 && m.Applied < cluster.Committed }
	for deadline := time.Now().Add(callTimeout); slices.ContainsFunc(members, behind) && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(pollEvery / 5)
		a.statuses(ctx, &cluster, behind)
	}
	return cluster
}

// list asks a peer port, which needs neither quorum nor an etcd user. A member without a leader may be out of date, so is asked last.
func (a *api) list(ctx context.Context, ownIsCurrent bool) ([]state.Member, error) {
	var sources []string
	for _, peer := range a.configuredPeers() {
		sources = append(sources, peer.PeerURLs...)
	}
	own := a.Settings.list("ETCD_INITIAL_ADVERTISE_PEER_URLS")
	if a.peer.address != "" {
		own = append([]string{"https://" + a.peer.address}, own...)
	}
	if sources = slices.Concat(sources, own); ownIsCurrent {
		sources = slices.Concat(own, sources[:len(sources)-len(own)])
	}
	err := errors.New("no peer URL is configured")
	for _, source := range sources {
		var reply []byte
		if reply, err = a.askPeer(ctx, source, "/members"); err == nil {
			return parseMembers(reply)
		}
	}
	return nil, err
}

// configuredPeers are the other members in the settings, which may be years out of date.
func (c Config) configuredPeers() []state.Member {
	var peers []state.Member
	for _, entry := range c.list("ETCD_INITIAL_CLUSTER") {
		if name, url, _ := strings.Cut(entry, "="); name != c.Settings["ETCD_NAME"] {
			peers = append(peers, state.Member{Name: name, PeerURLs: []string{url}, Problem: "it was not asked"})
		}
	}
	return peers
}

func (a *api) askPeer(ctx context.Context, url, path string) ([]byte, error) {
	reply, header, err := get(ctx, a.peers, url+path)
	a.clusterID = header.Get("X-Etcd-Cluster-Id")
	return reply, err
}

func parseMembers(reply []byte) ([]state.Member, error) {
	var members []state.Member
	if err := json.Unmarshal(reply, &members); err != nil || len(members) == 0 || len(members) > maxMembers {
		return nil, errMalformed
	}
	for i, member := range members {
		if member.Name == "" {
			members[i].Name = fmt.Sprintf("%x", member.ID)
		}
	}
	return members, nil
}

func (a *api) endpoint(cluster state.Membership, member state.Member) string {
	switch {
	case member.ID == cluster.Self && !a.asAdvertised:
		return a.ownURL()
	case len(member.ClientURLs) > 0:
		return member.ClientURLs[0]
	default:
		return ""
	}
}

// statuses asks the chosen members at once, and returns the highest committed index.
func (a *api) statuses(ctx context.Context, cluster *state.Membership, chosen func(state.Member) bool) uint64 {
	committed := make([]uint64, len(cluster.Members))
	var all sync.WaitGroup
	for i, member := range cluster.Members {
		if endpoint := a.endpoint(*cluster, member); chosen(member) {
			all.Go(func() { committed[i], _ = a.status(ctx, endpoint, &cluster.Members[i]) })
		}
	}
	all.Wait()
	nameLeader(cluster.Members)
	return slices.Max(committed)
}

// memberStatus is what a member says of itself.
type memberStatus struct {
	id, leader, committed, applied, size uint64
	corrupt                              bool
}

// status fills in the member and returns its committed index.
func (a *api) status(ctx context.Context, endpoint string, member *state.Member) (uint64, error) {
	if endpoint == "" {
		member.Problem = "it has never started"
		return 0, nil
	}
	status, err := a.askStatus(ctx, endpoint)
	if isDenied(err) {
		status, err = a.statusFromMetrics(ctx, endpoint)
	}
	// Members that advertise one address, such as a load balancer's, must not be counted twice.
	if err == nil && member.ID != 0 && member.ID != status.id {
		err = fmt.Errorf("another member answers at %s", endpoint)
	}
	if err != nil {
		member.Problem = err.Error()
		return 0, err
	}
	member.ID, member.Leader, member.Applied, member.Corrupt = status.id, status.leader, status.applied, status.corrupt
	member.DatabaseSize = int64(status.size) //nolint:gosec // An int64 on the wire.
	return status.committed, nil
}

func (a *api) askStatus(ctx context.Context, endpoint string) (memberStatus, error) {
	const header, size, leader, committed, applied, alarms, headerMemberID = 1, 3, 4, 5, 7, 8, 2
	reply, err := a.call(ctx, endpoint, "Maintenance/Status", nil)
	if err != nil {
		return memberStatus{}, err
	}
	from, err := decode(bytes.Join(reply.bytes[header], nil))
	return memberStatus{
		id: from.numbers[headerMemberID], leader: reply.numbers[leader], size: reply.numbers[size],
		committed: reply.numbers[committed], applied: reply.numbers[applied],
		corrupt: bytes.Contains(bytes.Join(reply.bytes[alarms], nil), []byte("CORRUPT")),
	}, err
}

// isDenied goes by the text, because the errors of RBAC share their codes with others.
func isDenied(err error) bool {
	status, ok := errors.AsType[*statusError](err)
	return ok && (strings.Contains(status.text, "permission denied") || strings.Contains(status.text, "user name"))
}
