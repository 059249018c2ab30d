package simulation

import (
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

func (f *fleet) variables(h *host, j command) inventory.Etcd {
	return inventory.Etcd{
		Host: inventory.Host{Name: inventory.HostName(h.name), Groups: []string{h.group}}, Cluster: f.groups(),
		CertDir: certDir, NetworkPlugin: "cilium", CiliumIdentities: "kvstore",
		ClusterSetup: true, Days: 365, KeyType: "ecdsa", Restart: "drift",
		AllowOutage: j.consent, KubeAllowOutage: !j.keepsAPI, Force: j.force,
	}
}

// survey is what the role gathers: every host of the play, and every member.
func (f *fleet) survey(j command) etcdplan.Cluster {
	cluster := etcdplan.Cluster{Groups: f.groups(), Controller: f.now}
	for _, h := range f.hosts {
		inLimit := !slices.Contains(j.skip, h.name)
		entry := etcdplan.Host{Name: h.name, Vars: f.variables(h, j), InPlay: inLimit && !h.away, Skew: h.ahead}
		if !h.away {
			entry.Report = &etcdplan.Report{Clock: f.now.Add(h.ahead), Dir: h.observe()}
		}
		switch {
		case h.away || h.process.started.IsZero():
		case h.isMember():
			entry.Report.Processes, entry.Report.HasEtcd = []state.EtcdProcess{f.probe(h)}, true
		case h.group == "kube_control_plane":
			if entry.Report.HasAPIServer = true; h.process.running {
				entry.Report.APIServerStarted = h.process.started.Add(h.ahead)
			}
		}
		if inLimit || h.isMember() {
			cluster.Hosts = append(cluster.Hosts, entry)
		}
	}
	return cluster
}

func (d disk) certFile(name string) state.CertFile {
	certs := d.certs[name]
	return state.CertFile{File: state.File{Path: certDir + "/" + name, Exists: certs != nil, Modified: d.written[name]}, Certs: certs}
}

func (d disk) keyID(name string) pki.KeyID {
	if d.keys[name] == nil {
		return ""
	}
	return pki.KeyIDOf(d.keys[name])
}

func (d disk) pair(cert, key string) state.Pair {
	keyFile := state.KeyFile{File: state.File{Path: certDir + "/" + key, Exists: d.keys[key] != nil}, ID: d.keyID(key)}
	return state.Pair{Cert: d.certFile(cert), Key: keyFile, Staged: d.keyID("staged-" + key)}
}

func (h *host) observe() etcdplan.Dir {
	d := h.disk
	dir := etcdplan.Dir{
		CA: d.pair(etcdplan.CAFile, etcdplan.CAKeyFile), Next: d.pair(etcdplan.NextCAFile, etcdplan.NextCAKeyFile),
		Retiring: d.certFile(etcdplan.RetiringCAFile), Ledger: d.ledger, Leaves: map[etcdplan.Kind]state.Pair{},
	}
	for _, kind := range etcdplan.Kinds {
		dir.Leaves[kind] = d.pair(kind.CertName(h.name), kind.KeyName(h.name))
	}
	return dir
}

func peerURLs(h *host) []string { return []string{"https://" + h.name + ":2380"} }

func (f *fleet) probe(h *host) state.EtcdProcess {
	seen := state.EtcdProcess{Service: "etcd", Running: h.process.running, HasData: true, PeerURLs: peerURLs(h)}
	for _, other := range f.members() {
		seen.Founders = append(seen.Founders, peerURLs(other)...)
	}
	seen.Client, seen.Peer = f.port(h, ":2379"), f.port(h, ":2380")
	if h.process.running {
		seen.Started, seen.Cluster = h.process.started.Add(h.ahead), f.membership(h)
	}
	return seen
}

func (f *fleet) port(h *host, number string) state.Port {
	port := state.Port{
		Address: h.name + number, CA: h.disk.certFile(etcdplan.CAFile), Trust: map[string]state.Trust{},
		Pair: h.disk.pair(etcdplan.MemberCert.CertName(h.name), etcdplan.MemberCert.KeyName(h.name)),
	}
	if !h.process.running || h.leaf() == nil {
		port.Problem = "no handshake"
		return port
	}
	port.Served = pki.Certs{h.leaf()}
	for _, ca := range h.process.cas {
		port.Subjects = append(port.Subjects, ca.RawSubject)
	}
	for _, ca := range port.CA.Certs {
		port.Trust[pki.Fingerprint(ca)] = state.Trust{Trusted: h.process.cas.Has(ca)}
		if !h.process.cas.Has(ca) && pki.SignedBy(h.leaf(), ca) {
			port.AcceptsOwnLeaf = f.verifies(h.leaf(), h.process.cas, h)
		}
	}
	return port
}

// membership is the member list as a client with the host's files on disk sees it.
func (f *fleet) membership(h *host) state.Membership {
	view, reachesAny := state.Membership{ID: "1"}, false
	for i, other := range f.members() {
		entry := state.Member{ID: uint64(i + 1), Name: other.name, PeerURLs: peerURLs(other), Problem: "no connection"}
		if f.connects(h, h.disk.certs[etcdplan.CAFile], other) {
			if entry.Problem, reachesAny = "", true; f.inQuorum(other) {
				entry.Leader = 1
			}
		}
		if view.Members = append(view.Members, entry); other == h {
			view.Self = entry.ID
		}
	}
	if !reachesAny {
		return state.Membership{Problem: "no member answers"}
	}
	return view
}
