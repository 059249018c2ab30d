package policy

import (
	"crypto/x509"
	"maps"
	"net/url"
	"slices"
)

// connection is one client's or peer's way to one port.
type connection struct {
	host, what string
	to         portID
	peer       bool
}

// connections holds nil for each that would work, and otherwise the reason.
type connections map[connection]error

// server is a member's port as it is now.
func (m model) server(host EtcdHost, process EtcdProcess, port Port) Party {
	party := Party{
		Host: host.Name, What: process.Service + " at " + port.Address, Clock: host.Report.Clock, Options: port.Options,
		Trusts: m.loaded[portID{host.Name, port.Address}], TrustsAll: port.CA.Path == "",
	}
	if port.Pair.hasKey() {
		party.Leaf = port.Pair.Cert.Certs
	}
	return party
}

// clients are the host's client pairs, each with the CA file beside it.
func (m model) clients(host EtcdHost) []Party {
	var parties []Party
	for _, kind := range filter(host.kinds(), func(kind Kind) bool { return kind.Role() != MemberCert }) {
		party := Party{Host: host.Name, What: kind.CertName(host.Name), Clock: host.Report.Clock, Trusts: host.bundle()}
		if pair := host.Report.Dir.Leaves[kind]; pair.hasKey() {
			party.Leaf = pair.Cert.Certs
		}
		parties = append(parties, party)
	}
	return parties
}

// connections tries every client on every running member, and every member on its peers.
// Certificates of a retired CA are left out: they are meant to stop working.
func (m model) connections() connections {
	all, retired := connections{}, filter(m.candidates(), m.ledger().Retires)
	try := func(client, server Party, address string, peer bool) {
		if !m.access.IssuedByAny(retired, client.Leaf) && !m.access.IssuedByAny(retired, server.Leaf) {
			all[connection{client.Host, client.What, portID{server.Host, address}, peer}] = m.access.Connects(client, server)
		}
	}
	var clients []Party
	for _, host := range m.answered() {
		clients = append(clients, m.clients(host)...)
	}
	for member, process := range m.running {
		server := m.server(member, process, process.Client)
		for _, client := range clients {
			try(client, server, process.Client.Address, false)
		}
		for other, peer := range m.running {
			if peer.Service == process.Service && other.Name != member.Name && process.Peer.Pair.Cert.Path != "" {
				try(m.server(other, peer, peer.Peer), m.server(member, process, process.Peer), process.Peer.Address, true)
			}
		}
	}
	return all
}

// running yields the members' running processes.
func (c EtcdCluster) running(yield func(EtcdHost, EtcdProcess) bool) {
	for _, member := range c.Members() {
		for _, process := range member.Report.Processes {
			if process.Running && !yield(member, process) {
				return
			}
		}
	}
}

// lostIn returns the connection, first by its text, that works here and not afterwards.
func (before connections) lostIn(after connections) (lost connection, reason error) {
	for conn, was := range before {
		if now := after[conn]; was == nil && now != nil && (reason == nil || now.Error() < reason.Error()) {
			lost, reason = conn, now
		}
	}
	return lost, reason
}

func (all connections) except(members []string) connections {
	kept := maps.Clone(all)
	maps.DeleteFunc(kept, func(conn connection, _ error) bool { return slices.Contains(members, conn.to.host) })
	return kept
}

// shutOut returns why one of the hosts' client pairs would work on no member at all.
func (all connections) shutOut(hosts map[string]bool) error {
	type client struct{ host, what string }
	works, reasons := map[client]bool{}, map[client]error{}
	for conn, err := range all {
		if id := (client{conn.host, conn.what}); hosts[conn.host] && !conn.peer {
			works[id], reasons[id] = works[id] || err == nil, err
		}
	}
	for id, reason := range reasons {
		if !works[id] {
			return reason
		}
	}
	return nil
}

// Proof is how a host shows that its files work: by connecting with each pair to the ports that should admit it.
type Proof map[Kind][]Endpoint

// proofs lists for each host the ports that the rehearsal expects to admit it.
func (m model) proofs(expected connections) map[string]Proof {
	proofs := map[string]Proof{}
	for _, host := range m.targets() {
		proof := Proof{}
		for _, kind := range host.kinds() {
			for member, process := range m.running {
				proof[kind] = append(proof[kind], m.endpoints(host, kind, member, process, expected)...)
			}
			if len(proof[kind]) > 0 {
				proofs[host.Name] = proof
			}
		}
	}
	return proofs
}

// endpoints are the ports of one process on which the host's pair of this kind can be tried.
func (m model) endpoints(host EtcdHost, kind Kind, member EtcdHost, process EtcdProcess, expected connections) []Endpoint {
	works := func(what string, port Port, peer bool) bool {
		err, tried := expected[connection{host.Name, what, portID{member.Name, port.Address}, peer}]
		return tried && err == nil && port.Problem == ""
	}
	own, file := host.process(process.Service), host.Report.Dir.Leaves[kind].Cert.Path
	switch {
	case kind.Role() != MemberCert && works(kind.CertName(host.Name), process.Client, false):
		return advertised(member.Name, process.ClientURLs, false)
	case kind.Role() != MemberCert || own == nil || !own.Running:
		return nil
	case member.Name == host.Name && own.Client.Pair.Cert.Path == file && m.admitsItself(host, process):
		return []Endpoint{{Host: host.Name, Address: own.Client.Address}}
	case own.Peer.Pair.Cert.Path == file && works(m.server(host, *own, own.Peer).What, process.Peer, true):
		return advertised(member.Name, process.PeerURLs, true)
	default:
		return nil
	}
}

func (m model) admitsItself(host EtcdHost, process EtcdProcess) bool {
	server := m.server(host, process, process.Client)
	return process.Client.Problem == "" && m.access.Accepts(server, server, x509.ExtKeyUsageClientAuth) == nil &&
		m.access.IssuedByAny(host.bundle(), server.Leaf)
}

// advertised is the first https URL that other hosts are told to use.
func advertised(host string, urls []string, peer bool) []Endpoint {
	for _, text := range urls {
		if parsed, err := url.Parse(text); err == nil && parsed.Scheme == "https" && len(URLHosts([]string{text})) > 0 {
			return []Endpoint{{Host: host, Address: parsed.Host, Peer: peer}}
		}
	}
	return nil
}

// health is the member list as the restarting member will see it once its files are in place.
func (m model) health(host EtcdHost, process EtcdProcess) (view Membership, needsRecovery bool) {
	view = m.view(process.Service)
	if view.Members = slices.Clone(view.Members); len(view.Members) == 0 {
		view.Members = m.assumedMembers(process.Service)
	}
	leader, self := max(view.Leader(), 1), m.server(host, process, process.Peer)
	self.Trusts = process.Peer.CA.Certs
	for i, entry := range view.Members {
		for _, other := range filter(m.Members(), func(h EtcdHost) bool { return h.process(process.Service) != nil }) {
			theirs := *other.process(process.Service)
			switch {
			case !theirs.is(entry):
			case other.Name == host.Name:
				view.Self = entry.ID
			case !theirs.Running:
				view.Members[i].Problem, needsRecovery = "it is stopped", true
			case process.Peer.Pair.Cert.Path != "" && m.access.Connects(self, m.server(other, theirs, theirs.Peer)) != nil:
				view.Members[i].Problem, needsRecovery = "its certificates and this member's do not fit", true
			case len(m.mended) > 0 && (m.mended[other.Name] || view.Leader() == 0):
				view.Members[i].Problem, view.Members[i].Leader, view.Members[i].Applied = "", leader, view.Committed
			}
		}
	}
	return view, needsRecovery
}

// assumedMembers stands in for a member list that nobody could fetch.
func (m model) assumedMembers(service string) []Member {
	var members []Member
	for i, name := range m.Groups.Members() {
		entry := Member{ID: uint64(i + 1), Name: name, Problem: "it did not answer"} //nolint:gosec // An index.
		for _, host := range filter(m.Members(), func(h EtcdHost) bool { return h.Name == name && h.process(service) != nil }) {
			entry.PeerURLs, entry.Problem, entry.Leader = host.process(service).PeerURLs, "", 1
		}
		members = append(members, entry)
	}
	return members
}

// checkStart is CheckStart for files that may be imagined.
func (m model) checkStart(host EtcdHost, process EtcdProcess) error {
	for _, port := range filter(process.Ports(), func(port Port) bool { return port.Pair.Cert.Path != "" }) {
		restarted := m.server(host, process, port)
		restarted.Trusts, restarted.Options = port.CA.Certs, TLSOptions{}
		if err := m.access.Accepts(restarted, restarted, x509.ExtKeyUsageServerAuth); err != nil {
			return err
		}
	}
	return nil
}
