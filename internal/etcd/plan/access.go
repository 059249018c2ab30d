package plan

import (
	"maps"
	"slices"

	"clustercerts/internal/rules"
	"clustercerts/internal/state"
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
func (m model) server(host Host, process state.EtcdProcess, port state.Port) rules.Party {
	party := rules.Party{
		Host: host.Name, What: process.Service + " at " + port.Address, Clock: host.Report.Clock, Options: port.Options,
		Trusts: m.loaded[portID{host.Name, port.Address}], TrustsAll: port.CA.Path == "",
	}
	if port.Pair.HasKey() {
		party.Leaf = port.Pair.Cert.Certs
	}
	return party
}

// clients are the host's client pairs, each with the CA file beside it.
func (m model) clients(host Host) []rules.Party {
	var parties []rules.Party
	for _, kind := range rules.Filter(host.kinds(), func(kind Kind) bool { return kind.Role() != MemberCert }) {
		party := rules.Party{Host: host.Name, What: kind.CertName(host.Name), Clock: host.Report.Clock, Trusts: host.bundle()}
		if pair := host.Report.Dir.Leaves[kind]; pair.HasKey() {
			party.Leaf = pair.Cert.Certs
		}
		parties = append(parties, party)
	}
	return parties
}

// connections tries every client on every running member, and every member on its peers.
// Certificates of a retired CA are left out: they are meant to stop working.
func (m model) connections() connections {
	all, retired := connections{}, rules.Filter(m.candidates(), m.ledger().Retires)
	try := func(client, server rules.Party, address string, peer bool) {
		if !m.access.IssuedByAny(retired, client.Leaf) && !m.access.IssuedByAny(retired, server.Leaf) {
			all[connection{client.Host, client.What, portID{server.Host, address}, peer}] = m.access.Connects(client, server)
		}
	}
	var clients []rules.Party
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
func (c Cluster) running(yield func(Host, state.EtcdProcess) bool) {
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
