package live

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// preflight proves that the files on disk would let the member start, rejoin and keep its clients.
func (a *api) preflight(ctx context.Context, process state.EtcdProcess) error {
	if err := etcdplan.CheckStart(process, time.Now()); err != nil {
		return err
	}
	if err := a.checkPeers(ctx, process); err != nil {
		return err
	}
	return a.checkClients(ctx, process)
}

// checkPeers connects to each peer just as the restarted member would.
func (a *api) checkPeers(ctx context.Context, process state.EtcdProcess) error {
	refuse := func(format string, args ...any) error {
		return finding.Refuse(finding.WouldNotRejoin,
			process.Hints().Recover+" reissues what the peers reject; with --check it says what it would do",
			"refusing to restart %s: it could not rejoin: "+format, append([]any{a.Service}, args...)...)
	}
	if a.peer.address == "" {
		return nil
	}
	cluster := process.Cluster
	for _, host := range state.URLHosts(cluster.Own().PeerURLs) {
		if process.Peer.Pair.Leaf().VerifyHostname(host) != nil {
			return refuse("its peers reach it as %s, which %s lacks", host, a.peer.certFile)
		}
	}
	peers := slices.DeleteFunc(slices.Clone(cluster.Members), func(m state.Member) bool { return m.ID == cluster.Self })
	// Files that every member rejects cannot fetch the member list either.
	if len(cluster.Members) == 0 {
		peers = a.configuredPeers()
	}
	var rejection error
	accepted := false
	for _, member := range peers {
		if len(member.PeerURLs) == 0 {
			continue
		}
		_, err := a.askPeer(ctx, member.PeerURLs[0], "/version")
		switch {
		case err == nil:
			accepted = true
		case member.Problem == "":
			return refuse("%s at %s: %v", member.Name, member.PeerURLs[0], err)
		case !isDown(err):
			rejection = refuse("%s at %s: %v", member.Name, member.PeerURLs[0], err)
		}
	}
	// A peer that is itself cut off is the gate's concern, unless they all are.
	if accepted {
		return nil
	}
	return rejection
}

func neverConnected(err error) bool {
	dial, isOp := errors.AsType[*net.OpError](err)
	return isOp && dial.Op == "dial"
}

func isDown(err error) bool {
	timeout, isNet := errors.AsType[net.Error](err)
	return neverConnected(err) || isNet && timeout.Timeout()
}

// checkClients looks for a client pair beside the member's that works now and would not afterwards.
func (a *api) checkClients(ctx context.Context, process state.EtcdProcess) error {
	dir := filepath.Dir(a.client.certFile)
	names, err := certstore.List(dir)
	if a.client.caFile == "" || process.Client.Problem != "" {
		return nil
	}
	for _, name := range names {
		stem, isKey := strings.CutSuffix(name, "-key.pem")
		if !isKey || !slices.ContainsFunc([]string{"admin-", "node-"}, func(kind string) bool { return strings.HasPrefix(name, kind) }) {
			continue
		}
		path := filepath.Join(dir, stem+".pem")
		client, _ := observe.Cert(path)
		if len(client.Certs) == 0 || rules.Verify(client.Certs, process.Client.CA.Certs, x509.ExtKeyUsageClientAuth, time.Now()) == nil {
			continue
		}
		if pair, err := tls.LoadX509KeyPair(path, filepath.Join(dir, name)); err == nil && a.client.shake(ctx, pair).Err == nil {
			return finding.Refuse(finding.WouldLoseClient, "put its CA back in "+a.client.caFile+", or reissue that client and delete this pair",
				"refusing to restart %s: it would reject %s (serial %s), which it accepts now", a.Service, path, pki.Serial(client.Certs[0]))
		}
	}
	return err
}
