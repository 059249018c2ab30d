package timer

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/audit"
	etcdlive "clustercerts/internal/etcd/live"
	kubelive "clustercerts/internal/kube/live"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

// learnPeers asks again, since an API server or etcd whose certificate had expired may answer by now.
func (r *run) learnPeers() {
	if !r.installed && r.vars.Kube.IsControlPlane() {
		r.peers = r.machine.findPeers(r.vars)
	}
}

func (r *run) peerAddresses() []string { return slices.Sorted(maps.Values(r.peers)) }

// findPeers stands in for the inventory. While the API cannot say, each host of etcd counts as a control plane: that can only
// make the gate stricter. It returns nil where nothing could tell.
func (thisMachine) findPeers(vars audit.Settings) map[string]string {
	server := kubelive.Component{Name: kubeplan.APIServer, Paths: vars.Kube.Paths()}
	hosts, err := server.ControlPlanes()
	if err != nil {
		urls := strings.Split(kubelive.Flag(server.Args(), "etcd-servers"), ",")
		if members := ownEtcdCluster().Members; len(members) > 0 {
			for _, member := range members {
				urls = append(urls, member.PeerURLs...)
			}
		} else {
			founders := kubelive.Flag(kubelive.Component{Name: kubeplan.KubeadmEtcd, Paths: server.Paths}.Args(), "initial-cluster")
			urls = append(urls, strings.Split(founders, ",")...)
		}
		hosts = map[string]string{}
		for _, address := range state.URLHosts(urls) {
			hosts[address] = address
		}
	}
	peers := map[string]string{}
	for name, address := range hosts {
		if name != vars.Kube.NodeName() && address != "localhost" && !kubelive.IsLocal(address) {
			peers[name] = vars.Kube.APIServerAt(address)
		}
	}
	if err != nil && len(peers) == 0 {
		return nil
	}
	return peers
}

// ownEtcdCluster is empty where no member runs on this host.
func ownEtcdCluster() state.Membership {
	for _, instance := range etcdlive.Running() {
		if config, err := etcdlive.NewConfig("etcd", instance.Settings); err == nil {
			process, _ := config.Observe(context.Background())
			return process.Cluster
		}
	}
	return state.Membership{}
}

// lacksQuorum reports that this host's member has peers and, after the time that a start and an election take, no leader.
func (thisMachine) lacksQuorum() bool {
	var cluster state.Membership
	err := kubelive.Await(20*time.Second, func() error {
		if cluster = ownEtcdCluster(); cluster.Leader() == 0 {
			return errors.New("no leader")
		}
		return nil
	})
	return err != nil && len(cluster.Members) > 1
}

// nameThePeers ends a run by hand. Their certificates were most likely issued on the same day as this host's.
func (r *run) nameThePeers() {
	r.learnPeers()
	others := slices.Collect(maps.Keys(r.peers))
	for _, member := range r.vars.Etcd.Cluster.Members() {
		if member != string(r.vars.Etcd.Name) && r.vars.Etcd.Managed() && !slices.Contains(others, member) {
			others = append(others, member)
		}
	}
	if len(others) > 0 {
		r.say("Not looked at: %s. Run this there too.", list(others))
	} else if r.peers == nil && r.vars.Kube.IsControlPlane() {
		r.say("Neither the API nor etcd names another control plane. If there is one, run this there too.")
	}
}
