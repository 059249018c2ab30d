package simulation

import (
	"crypto"
	"crypto/ed25519"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"time"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

const certDir = "/ssl"

// disk is a certificate directory. A staged key is under "staged-" and its name.
type disk struct {
	certs   map[string]pki.Certs
	keys    map[string]crypto.PublicKey
	written map[string]time.Time
	ledger  state.Ledger
}

func newDisk() disk {
	return disk{certs: map[string]pki.Certs{}, keys: map[string]crypto.PublicKey{}, written: map[string]time.Time{}}
}

func (d disk) copy() disk {
	return disk{maps.Clone(d.certs), maps.Clone(d.keys), maps.Clone(d.written), maps.Clone(d.ledger)}
}

// process is an etcd or an API server. Both read their CAs at start, and their pair at every handshake.
type process struct {
	running bool
	// started is by the true time. A survey derives it from the age, so it moves with the host's clock.
	started time.Time
	cas     pki.Certs
}

type host struct {
	name, group string
	disk        disk
	// backups are all the states that the disk has been in.
	backups []disk
	process process
	away    bool
	ahead   time.Duration
}

func (h *host) isMember() bool { return h.group == "etcd" }

// kind is the pair that the host's process uses.
func (h *host) kind() etcdplan.Kind {
	if h.isMember() {
		return etcdplan.MemberCert
	}
	return etcdplan.NodeCert
}

// leaf is the pair as a process could load it, or nil.
func (h *host) leaf() *x509.Certificate {
	leaf, key := h.disk.certs[h.kind().CertName(h.name)].Leaf(), h.disk.keys[h.kind().KeyName(h.name)]
	if leaf == nil || key == nil || !leaf.PublicKey.(ed25519.PublicKey).Equal(key) {
		return nil
	}
	return leaf
}

// trusted is what the host verifies others by. A worker's programs are taken to read ca.pem each time.
func (h *host) trusted() pki.Certs {
	if h.group == "kube_node" {
		return h.disk.certs[etcdplan.CAFile]
	}
	return h.process.cas
}

type fleet struct {
	hosts []*host
	now   time.Time
	made  int
}

func newFleet(members int) *fleet {
	f := &fleet{now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
	for i := range members {
		f.hosts = append(f.hosts, &host{name: fmt.Sprint("e", i+1), group: "etcd", disk: newDisk()})
	}
	f.hosts = append(f.hosts, &host{name: "cp", group: "kube_control_plane", disk: newDisk()},
		&host{name: "w", group: "kube_node", disk: newDisk()})
	return f
}

func (f *fleet) members() []*host { return f.hosts[:len(f.hosts)-2] }

func (f *fleet) host(name string) *host {
	return f.hosts[slices.IndexFunc(f.hosts, func(h *host) bool { return h.name == name })]
}

// tick returns the host's clock, a moment later.
func (f *fleet) tick(h *host) time.Time {
	f.now = f.now.Add(time.Second)
	return f.now.Add(h.ahead)
}

func (f *fleet) label() string {
	f.made++
	return fmt.Sprint("key ", f.made)
}

func (f *fleet) verifies(leaf *x509.Certificate, cas pki.Certs, judge *host) bool {
	clock := f.now.Add(judge.ahead)
	return leaf != nil && pki.ValidAt(leaf, clock) &&
		slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return pki.SignedBy(leaf, ca) && pki.ValidAt(ca, clock) })
}

// connects is a new mutual TLS connection, by a client that trusts these CAs.
func (f *fleet) connects(client *host, cas pki.Certs, member *host) bool {
	return !client.away && !member.away && member.process.running &&
		f.verifies(client.leaf(), member.process.cas, member) && f.verifies(member.leaf(), cas, client)
}

// inQuorum reports whether the member reaches a majority, itself included.
func (f *fleet) inQuorum(member *host) bool {
	reached := 0
	for _, other := range f.members() {
		if member.process.running && f.connects(member, member.process.cas, other) {
			reached++
		}
	}
	return reached > len(f.members())/2
}

// serves reports whether the client can write, through any member.
func (f *fleet) serves(client *host) bool {
	return (client.process.running || client.group == "kube_node") &&
		slices.ContainsFunc(f.members(), func(m *host) bool { return f.connects(client, client.trusted(), m) && f.inQuorum(m) })
}

// start loads the files. A process whose files do not load stays down.
func (f *fleet) start(h *host) {
	cas := h.disk.certs[etcdplan.CAFile]
	h.process = process{running: len(cas) > 0 && h.leaf() != nil, started: f.tick(h).Add(-h.ahead), cas: cas}
}

func (f *fleet) groups() inventory.Groups {
	groups := inventory.Groups{}
	for _, h := range f.hosts {
		groups[h.group] = append(groups[h.group], h.name)
	}
	return groups
}
