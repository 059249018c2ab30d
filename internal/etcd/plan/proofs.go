package plan

import (
	"crypto/x509"
	"slices"
	"strings"

	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Proof is how a host shows that its files work: by connecting with each pair to the ports that should admit it.
type Proof map[Kind][]state.Endpoint

// proofs lists for each host the ports that the rehearsal expects to admit it.
func (m model) proofs(expected connections) map[string]Proof {
	proofs, members := map[string]Proof{}, Cluster{Hosts: m.Members()}
	for _, host := range m.targets() {
		proof := Proof{}
		for _, kind := range host.kinds() {
			for member, process := range members.running {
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
func (m model) endpoints(host Host, kind Kind, member Host, process state.EtcdProcess, expected connections) []state.Endpoint {
	works := func(what string, port state.Port, peer bool) bool {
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
		return []state.Endpoint{{Host: host.Name, Address: own.Client.Address}}
	case own.Peer.Pair.Cert.Path == file && works(m.server(host, *own, own.Peer).What, process.Peer, true):
		return advertised(member.Name, process.PeerURLs, true)
	default:
		return nil
	}
}

func (m model) admitsItself(host Host, process state.EtcdProcess) bool {
	server := m.server(host, process, process.Client)
	return process.Client.Problem == "" && m.access.Accepts(server, server, x509.ExtKeyUsageClientAuth) == nil &&
		m.access.IssuedByAny(host.bundle(), server.Leaf)
}

// advertised is the first https URL that other hosts are told to use.
func advertised(host string, urls []string, peer bool) []state.Endpoint {
	for _, text := range urls {
		if address, isTLS := strings.CutPrefix(text, "https://"); isTLS && len(state.URLHosts([]string{text})) > 0 {
			return []state.Endpoint{{Host: host, Address: strings.TrimSuffix(address, "/"), Peer: peer}}
		}
	}
	return nil
}

// addProofs has each host try its new certificates at once, and connect again when the round is over.
func (p *Plan) addProofs(c Cluster, afterOrders, atEnd map[string]Proof) {
	restarts := len(p.Revivals)+len(rules.Filter(p.Restarts, func(r Restart) bool { return len(r.Predicted) > 0 })) > 0
	touched := map[string]bool{}
	// What a member without ca.pem has loaded is a guess until its turn in the roll.
	unseen := hostNames(rules.Filter(c.Members(), func(h Host) bool { return len(h.bundle()) == 0 }))
	var members []string
	for i, order := range p.Orders {
		name := order.Host.Name
		for kind, endpoints := range afterOrders[name] {
			afterOrders[name][kind] = rules.Filter(endpoints, func(e state.Endpoint) bool { return !slices.Contains(unseen, e.Host) })
		}
		touched[name] = order.has(IssueLeaf, CommitKey) || order.Wanted.Replaces(order.Changes, CAFile)
		if order.has(IssueLeaf) {
			p.Orders[i].Wanted.Proof = afterOrders[name]
		}
		served := func(c Change) bool {
			return c.Action == IssueLeaf && c.Kind.Role() == MemberCert && len(afterOrders[name][c.Kind]) > 0
		}
		if slices.ContainsFunc(order.Changes, served) {
			members = append(members, name)
		}
	}
	if len(members) > 0 && len(p.Orders) > 1 {
		p.First = members[0]
	}
	for _, host := range c.targets() {
		if proof := atEnd[host.Name]; proof != nil && (restarts || touched[host.Name]) {
			p.Checks = append(p.Checks, Check{Host: host.Name, Dir: host.Vars.CertDir, Proof: proof})
		}
	}
}
