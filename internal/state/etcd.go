package state

import (
	"crypto/x509"
	"regexp"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// EtcdProcess is one member of one cluster: its files and what its ports show.
type EtcdProcess struct {
	Service string
	Running bool
	// Crashes is true for one that is not running although systemd has been starting it.
	Crashes bool `json:",omitempty"`
	HasData bool `json:",omitempty"`
	PID     int  `json:",omitempty"`
	// Started is zero when the process could not be identified.
	Started time.Time `json:",omitzero"`
	// Advertised are the hosts of the member's own URLs.
	Advertised pki.Names `json:",omitempty"`
	// ClientURLs and PeerURLs are what it advertises. Founders are the peers that it was told of when it joined.
	ClientURLs, PeerURLs, Founders []string `json:",omitempty"`
	HasUsers                       bool     `json:",omitempty"`
	// OfKubeadm is true for a static pod, whose variables and playbooks are Kubernetes'.
	OfKubeadm bool `json:",omitempty"`
	// Undeclared is true when no env file leads to it: it was found by its process.
	Undeclared   bool `json:",omitempty"`
	Client, Peer Port
	Cluster      Membership
	Startup      Startup `json:",omitzero"`
}

// Port is one TLS listener. The two load their CAs at different moments, so they can differ.
type Port struct {
	Address string
	CA      CertFile
	Pair    Pair
	Options TLSOptions `json:",omitzero"`
	// Problem says why no handshake came about.
	Problem string    `json:",omitempty"`
	Served  pki.Certs `json:",omitempty"`
	// Subjects has one entry for each CA that the process loaded.
	Subjects [][]byte `json:",omitempty"`
	// Trust is the answer for each CA on disk, by fingerprint. It has no entry where the probe could not tell.
	Trust map[string]Trust `json:",omitempty"`
	// AcceptsOwnLeaf is asked only after a CA was rejected. It stays true when that CA was merely renewed.
	AcceptsOwnLeaf bool `json:",omitempty"`
}

// Trust is whether a process accepts a CA, and how that is known.
type Trust struct {
	Trusted  bool
	Evidence string
}

// Ports lists the listeners that use TLS.
func (p EtcdProcess) Ports() []Port {
	return slices.DeleteFunc([]Port{p.Client, p.Peer}, func(port Port) bool { return port.Address == "" })
}

// LacksLeader reports that the member itself says so. It is cut off, or its cluster has no quorum.
func (p EtcdProcess) LacksLeader() bool {
	own := p.Cluster.Own()
	return own.Problem == "" && own.Leader == 0
}

// Hangs reports that the member takes connections and does not say how it is.
func (p EtcdProcess) Hangs() bool { return p.Cluster.TimedOut && p.Cluster.Own().Problem != "" }

// Rejects reports live evidence that the process would turn the CA's leaves away.
func (p EtcdProcess) Rejects(ca *x509.Certificate) bool {
	return slices.ContainsFunc(p.Ports(), func(port Port) bool { return port.Rejects(ca) })
}

func (p Port) Rejects(ca *x509.Certificate) bool {
	trust, known := p.Trust[pki.Fingerprint(ca)]
	provenByLeaf := p.AcceptsOwnLeaf && p.Pair.Cert.Certs.Issuer(pki.Certs{ca}) != nil
	return known && !trust.Trusted && !provenByLeaf
}

func (p EtcdProcess) Is(entry Member) bool {
	return p.Cluster.Self != 0 && p.Cluster.Self == entry.ID || Overlap(p.PeerURLs, entry.PeerURLs)
}

func (p EtcdProcess) Accepts(ca *x509.Certificate) bool {
	return p.Running && (p.Peer.Trust[pki.Fingerprint(ca)].Trusted || p.Peer.AcceptsOwnLeaf && p.Peer.Served.Issuer(pki.Certs{ca}) != nil)
}

// ProvesTrust takes the port's list of accepted CAs where the probe cannot tell. The caller has seen that it has no drift.
func (p Port) ProvesTrust(ca *x509.Certificate) bool {
	listed := slices.ContainsFunc(p.Subjects, func(subject []byte) bool { return slices.Equal(subject, ca.RawSubject) })
	return p.Trust[pki.Fingerprint(ca)].Trusted || listed && p.CA.Certs.HasCA(ca) && !p.Rejects(ca)
}

// Startup is how a process differs from what is on disk for its next start. It holds no value of any variable.
type Startup struct {
	EnvFile string `json:",omitempty"`
	// Differing names the variables that differ, and Edited is true if a file that sets any changed after the start.
	Differing []string `json:",omitempty"`
	Edited    bool     `json:",omitempty"`
	// Program is the binary, or the script that starts the container. Replaced means that it has other bytes now.
	Program            string `json:",omitempty"`
	Compared, Replaced bool   `json:",omitempty"`
}

// etcd reads these only when it has no data yet, or never. Kubespray changes them after a first install and for each new member.
var idleSetting = regexp.MustCompile(`^(ETCDCTL_.*|ETCD_INITIAL_(CLUSTER(_STATE|_TOKEN)?|ADVERTISE_PEER_URLS))$`)

// Settings names the differing variables that matter to a running member.
func (s Startup) Settings() []string {
	return slices.DeleteFunc(slices.Clone(s.Differing), idleSetting.MatchString)
}

// Ailing reports whether the member is known to be of no use to its cluster now.
func (p EtcdProcess) Ailing() bool { return p.Cluster.Ailment(p.Cluster.Own()) != "" }

// Hints are the ways out that a refusal to restart a member may name.
type Hints struct{ AllowOutage, Repair, Recover string }

// Hints are in the words of the half that manages this member.
func (p EtcdProcess) Hints() Hints {
	if p.OfKubeadm {
		return Hints{"set kube_certs_allow_outage=true (the module's allow_outage)", "kube_certs.yml", "kube_certs.yml"}
	}
	return Hints{"set etcd_certs_allow_outage=true (the module's allow_outage)", "etcd_certs.yml", "recover_etcd.yml"}
}
