package policy

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// model is a copy of the cluster on which a plan is carried out in memory, so that the planner can be asked for the next.
type model struct {
	EtcdCluster
	// loaded are the CAs that each port has in memory. A port whose ca.pem is lost has no entry until it gets one.
	loaded map[portID]pki.Certs
	// mended are the members whose pair or process has been replaced, so that the survey's word on their health is out of date.
	mended map[string]bool
	access Access
}

type portID struct{ host, address string }

func newModel(c EtcdCluster) model {
	m := model{EtcdCluster: c.clone(), loaded: map[portID]pki.Certs{}, mended: map[string]bool{}, access: NewAccess()}
	candidates := c.candidates()
	for _, host := range m.Members() {
		for port := range host.ports {
			if len(port.CA.Certs) > 0 {
				m.loaded[portID{host.Name, port.Address}] = port.loaded(candidates)
			}
		}
	}
	return m
}

func (c EtcdCluster) clone() EtcdCluster {
	c.Hosts = slices.Clone(c.Hosts)
	for i, host := range c.Hosts {
		if host.Report != nil {
			report := *host.Report
			report.Dir.Leaves, report.Processes = maps.Clone(report.Dir.Leaves), slices.Clone(report.Processes)
			c.Hosts[i].Report = &report
		}
	}
	return c
}

// ports yields the TLS listeners of the host's report, to be changed in place.
func (h EtcdHost) ports(yield func(*Port) bool) {
	for i := range h.Report.Processes {
		for _, port := range []*Port{&h.Report.Processes[i].Client, &h.Report.Processes[i].Peer} {
			if port.Address != "" && !yield(port) {
				return
			}
		}
	}
}

// loaded is the best guess at what the port trusts: its file, less what it was seen to reject, and the issuer that it serves.
func (p Port) loaded(candidates pki.Certs) pki.Certs {
	cas := filter(p.CA.Certs, func(ca *x509.Certificate) bool { return !p.rejects(ca) })
	if issuer := p.Served.Issuer(candidates); issuer != nil && !p.CA.Certs.HasCA(issuer) && len(p.Subjects) > len(cas) {
		cas = append(cas, issuer)
	}
	return cas
}

// carryOut makes the host's report say what a survey would after the order.
func (m model) carryOut(order Order) {
	host, want := order.Host, order.Wanted
	report := host.Report
	report.Clock = report.Clock.Add(time.Second)
	dir := &report.Dir
	for _, change := range order.Changes {
		written := File{Path: want.path(change.Name), Exists: true, Modified: report.Clock}
		switch change.Action {
		case WriteCerts:
			m.writeCerts(host, CertFile{File: written, Certs: change.Certs})
		case WriteTrustStore:
			dir.TrustStore.Certs = change.Certs
		case WriteLedger:
			dir.Ledger = dir.Ledger.Merged(want.Ledger)
		case PlaceCAKey:
			*dir.caKey(change.Name) = KeyFile{File: written, ID: pki.KeyIDOf(change.Certs[0].PublicKey)}
		case IssueLeaf, CommitKey:
			m.writePair(host, change.Kind, imaginedPair(want, change, dir.Leaves[change.Kind], written))
		default:
		}
	}
	if want.Unstage {
		dir.Next, dir.Retiring = Pair{}, CertFile{}
	}
	dir.tidy()
}

func (d *EtcdDir) caKey(name string) *KeyFile {
	if name == NextCAKeyFile {
		return &d.Next.Key
	}
	return &d.CA.Key
}

// tidy forgets the links, copies and modes, which every order puts right and no later decision rests on.
func (d *EtcdDir) tidy() {
	d.Aliases, d.Copies, d.Links, d.Leftovers = nil, nil, nil, nil
	d.Dir.Mode, d.CA, d.Next = 0, d.CA.tidied(), d.Next.tidied()
	for kind, pair := range d.Leaves {
		d.Leaves[kind] = pair.tidied()
	}
	d.PluginLinks = slices.Clone(d.PluginLinks)
	for i := range d.PluginLinks {
		d.PluginLinks[i].Current = true
	}
}

func (p Pair) tidied() Pair {
	p.Cert.Mode, p.Key.Mode, p.Staged = 0, 0, ""
	return p
}

func imaginedPair(want EtcdWanted, change Change, pair Pair, written File) Pair {
	if change.Action == CommitKey {
		pair.Key = KeyFile{File: written, ID: pair.Staged}
		return pair
	}
	public := pki.ImagineKey(want.Host + written.Path + written.Modified.String())
	if !change.NewKey && pair.hasKey() {
		public = pair.Leaf().PublicKey
	}
	leaf := pki.ImagineLeaf(want.Issuers[0], want.Leaves[change.Kind].Identity, public, want.Now)
	pair.Cert = CertFile{File: written, Certs: pki.Certs{leaf}}
	pair.Key = KeyFile{File: File{Path: want.path(change.Kind.KeyName(want.Host)), Exists: true}, ID: pki.KeyIDOf(public)}
	return pair
}

func (m model) writeCerts(host EtcdHost, file CertFile) {
	switch dir := &host.Report.Dir; path.Base(file.Path) {
	case NextCAFile:
		dir.Next.Cert = file
	case RetiringCAFile:
		dir.Retiring = file
	default:
		dir.CA.Cert = file
	}
	for port := range host.ports {
		if id := (portID{host.Name, port.Address}); port.CA.Path == file.Path {
			if _, known := m.loaded[id]; !known {
				m.loaded[id] = file.Certs
			}
			port.CA = file
			port.show(m.loaded[id])
		}
	}
}

// writePair is live at once: etcd reads its pair at every handshake.
func (m model) writePair(host EtcdHost, kind Kind, pair Pair) {
	host.Report.Dir.Leaves[kind] = pair
	for port := range host.ports {
		if port.Pair.Cert.Path != pair.Cert.Path {
			continue
		}
		if port.Pair.Cert = pair.Cert; port.Pair.Key.Path == pair.Key.Path {
			port.Pair.Key = pair.Key
		}
		if port.Served, m.mended[host.Name] = pair.Cert.Certs, true; port.Problem != "" {
			port.Problem = ""
			port.show(m.loaded[portID{host.Name, port.Address}])
		}
	}
}

// show gives the port the answers that a probe would get from a process with these CAs.
func (p *Port) show(loaded pki.Certs) {
	p.Subjects, p.Trust, p.AcceptsOwnLeaf = nil, map[string]Trust{}, p.Pair.Cert.Certs.Issuer(loaded) != nil
	for _, ca := range loaded.Unique() {
		p.Subjects = append(p.Subjects, ca.RawSubject)
	}
	for _, ca := range p.CA.Certs {
		p.Trust[pki.Fingerprint(ca)] = Trust{Trusted: loaded.Has(ca), Evidence: "rehearsal"}
	}
}

func (m model) restart(host EtcdHost, service string) {
	process := host.process(service)
	process.Running, process.Started, process.Startup, m.mended[host.Name] = true, host.Report.Clock, Startup{}, true
	for _, port := range []*Port{&process.Client, &process.Peer} {
		m.loaded[portID{host.Name, port.Address}], port.Problem, port.Served = port.CA.Certs, "", port.Pair.Cert.Certs
		port.show(port.CA.Certs)
	}
}
