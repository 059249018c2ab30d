package live

import (
	"cmp"
	"context"
	"net/netip"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/pki"
	"clustercerts/internal/service"
	"clustercerts/internal/state"
)

// Observe gathers a member's files, what its ports serve and trust, and its view of the cluster.
func (c Config) Observe(ctx context.Context) (state.EtcdProcess, error) {
	process, err := c.ObservePorts(ctx)
	if err == nil && process.Running {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		api := c.connect()
		defer api.close()
		process.Cluster = api.membership(ctx)
	}
	return process, err
}

// ObserveSettled is Observe once an election has had time to end, and systemd to start a member that has just ended.
func (c Config) ObserveSettled(ctx context.Context, unit service.Unit) (state.EtcdProcess, error) {
	for began := time.Now(); ; time.Sleep(5 * pollEvery) {
		process, err := c.Observe(ctx)
		process.Crashes = !process.Running && unit.IsMeantToRun(ctx)
		if err != nil || etcdplan.CheckWorking("", process) == nil || time.Since(began) > c.patience(process) {
			return process, err
		}
	}
}

// patience allows for two elections, each of up to twice the timeout, or for twice the pause in Kubespray's unit.
func (c Config) patience(process state.EtcdProcess) time.Duration {
	if process.Crashes {
		return 20 * time.Second
	}
	millis, _ := strconv.Atoi(c.Settings["ETCD_ELECTION_TIMEOUT"])
	return 4 * min(max(time.Duration(millis)*time.Millisecond, time.Second), 10*time.Second)
}

// ObservePorts is Observe without the other members.
func (c Config) ObservePorts(ctx context.Context) (state.EtcdProcess, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	process := state.EtcdProcess{
		Service: c.Service, OfKubeadm: c.OfKubeadm, HasData: HasData(c.Settings["ETCD_DATA_DIR"]),
		ClientURLs: c.list("ETCD_ADVERTISE_CLIENT_URLS"), PeerURLs: c.list("ETCD_INITIAL_ADVERTISE_PEER_URLS"),
	}
	process.Advertised = state.URLHosts(slices.Concat(process.ClientURLs, process.PeerURLs))
	for _, peer := range c.configuredPeers() {
		process.Founders = append(process.Founders, peer.PeerURLs...)
	}
	found, known := c.process()

	var clientUp, peerUp bool
	var clientErr, peerErr error
	var all sync.WaitGroup
	all.Go(func() { process.Client, clientUp, clientErr = c.client.probe(ctx, time.Now()) })
	all.Go(func() { process.Peer, peerUp, peerErr = c.peer.probe(ctx, time.Now()) })
	all.Wait()
	// It may have opened its ports since the first look.
	if process.Running = clientUp || peerUp; process.Running && !known {
		found, _ = c.process()
	}
	process.PID, process.Started = found.PID, found.Started
	process.Startup = c.startup(ctx, found)
	return process, cmp.Or(clientErr, peerErr)
}

func (c Config) process() (service.Process, bool) {
	for _, l := range []listener{c.peer, c.client} {
		if address, err := netip.ParseAddrPort(l.address); err == nil {
			if process, found := service.Listening("etcd", address); found {
				return process, true
			}
		}
	}
	return service.Process{}, false
}

// HasData reports whether a member has ever run in the data directory. One that cannot be read may have.
func HasData(dataDir string) bool {
	if dataDir == "" {
		return false
	}
	names, err := certstore.List(filepath.Join(dataDir, "member"))
	return err != nil || len(names) > 0
}

// OnUsualPorts returns the etcd processes that have one of Kubespray's peer ports open at one of the addresses.
func OnUsualPorts(names pki.Names) (pids []int) {
	for _, name := range names {
		ip, err := netip.ParseAddr(name)
		if err != nil {
			continue
		}
		for _, port := range []uint16{2380, 2382} {
			if process, found := service.Listening("etcd", netip.AddrPortFrom(ip, port)); found {
				pids = append(pids, process.PID)
			}
		}
	}
	return pids
}

// HasUsers reports whether RBAC is on. A login with no name tells that on every version, and needs no permission.
func (c Config) HasUsers(ctx context.Context) bool {
	api := c.connect()
	defer api.close()
	_, err := api.call(ctx, api.ownURL(), "Auth/Authenticate", nil)
	return err != nil && strings.Contains(err.Error(), "authentication failed")
}

// ListensOn are the hosts of the member's client listeners.
func (c Config) ListensOn() pki.Names {
	return state.URLHosts(c.list("ETCD_LISTEN_CLIENT_URLS"))
}
