package etcd

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"clustercerts/internal/policy"
)

const (
	maxMembers = 100
	pollEvery  = 100 * time.Millisecond
)

// membership reads the live member list and every member's status.
func (a *api) membership(ctx context.Context) policy.Membership {
	own := policy.Member{}
	a.status(ctx, a.ownURL(), &own)
	members, err := a.list(ctx, own.Problem == "" && own.Leader != 0)
	if err != nil {
		return policy.Membership{Problem: err.Error()}
	}
	cluster := policy.Membership{ID: a.clusterID, Members: members, Self: own.ID}
	for _, member := range members {
		if cluster.Self == 0 && member.Name != "" && member.Name == a.settings["ETCD_NAME"] {
			cluster.Self = member.ID
		}
	}
	cluster.Committed = a.statuses(ctx, &cluster, func(m policy.Member) bool { return m.ID != cluster.Self || own.Problem == "" })
	if index := slices.IndexFunc(members, func(m policy.Member) bool { return m.ID == cluster.Self }); index >= 0 && own.Problem != "" {
		members[index].Problem = own.Problem
	}
	// Under writes, a healthy member is always a moment behind. One that is cut off stays behind.
	behind := func(m policy.Member) bool { return m.Problem == "" && m.Leader != 0 && m.Applied < cluster.Committed }
	for deadline := time.Now().Add(callTimeout); slices.ContainsFunc(members, behind) && time.Now().Before(deadline) && ctx.Err() == nil; {
		time.Sleep(pollEvery / 5)
		a.statuses(ctx, &cluster, behind)
	}
	return cluster
}

// list asks a peer port, which needs neither quorum nor an etcd user. A member without a leader may be out of date, so is asked last.
func (a *api) list(ctx context.Context, ownIsCurrent bool) ([]policy.Member, error) {
	var sources []string
	for _, peer := range a.configuredPeers() {
		sources = append(sources, peer.PeerURLs...)
	}
	own := a.settings.list("ETCD_INITIAL_ADVERTISE_PEER_URLS")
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
func (c Config) configuredPeers() []policy.Member {
	var peers []policy.Member
	for _, entry := range c.settings.list("ETCD_INITIAL_CLUSTER") {
		if name, url, _ := strings.Cut(entry, "="); name != c.settings["ETCD_NAME"] {
			peers = append(peers, policy.Member{Name: name, PeerURLs: []string{url}, Problem: "it was not asked"})
		}
	}
	return peers
}

func (a *api) askPeer(ctx context.Context, url, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+path, nil)
	if err != nil {
		return nil, err
	}
	response, reply, err := fetch(a.peers, request)
	a.clusterID = response.Header.Get("X-Etcd-Cluster-Id")
	if err == nil && !strings.HasPrefix(response.Status, "200") {
		err = fmt.Errorf("%s%s answered %s", url, path, response.Status)
	}
	return reply, err
}

func parseMembers(reply []byte) ([]policy.Member, error) {
	var members []policy.Member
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

func (a *api) endpoint(cluster policy.Membership, member policy.Member) string {
	switch {
	case member.ID == cluster.Self:
		return a.ownURL()
	case len(member.ClientURLs) > 0:
		return member.ClientURLs[0]
	default:
		return ""
	}
}

// statuses asks the chosen members at once, and returns the highest committed index.
func (a *api) statuses(ctx context.Context, cluster *policy.Membership, chosen func(policy.Member) bool) uint64 {
	committed := make([]uint64, len(cluster.Members))
	var all sync.WaitGroup
	for i, member := range cluster.Members {
		if endpoint := a.endpoint(*cluster, member); chosen(member) {
			all.Go(func() { committed[i] = a.status(ctx, endpoint, &cluster.Members[i]) })
		}
	}
	all.Wait()
	return slices.Max(committed)
}

// status fills in the member and returns its committed index.
func (a *api) status(ctx context.Context, endpoint string, member *policy.Member) uint64 {
	const header, size, leader, committed, applied, alarms, headerMemberID = 1, 3, 4, 5, 7, 8, 2
	if endpoint == "" {
		member.Problem = "it has never started"
		return 0
	}
	reply, err := a.call(ctx, endpoint, "Maintenance/Status")
	var from message
	if err == nil {
		from, err = decode(bytes.Join(reply.bytes[header], nil))
	}
	// Members that advertise one address, such as a load balancer's, must not be counted twice.
	if err == nil && member.ID != 0 && member.ID != from.numbers[headerMemberID] {
		err = fmt.Errorf("another member answers at %s", endpoint)
	}
	if err != nil {
		member.Problem = err.Error()
		return 0
	}
	member.ID, member.Leader, member.Applied = from.numbers[headerMemberID], reply.numbers[leader], reply.numbers[applied]
	member.DatabaseSize = int64(reply.numbers[size]) //nolint:gosec // An int64 on the wire.
	member.Corrupt = bytes.Contains(bytes.Join(reply.bytes[alarms], nil), []byte("CORRUPT"))
	return reply.numbers[committed]
}
