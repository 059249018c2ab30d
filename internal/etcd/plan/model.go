package plan

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// model is a copy of the cluster on which a plan is carried out in memory, so that the planner can be asked for the next.
type model struct {
	Cluster
	// loaded are the CAs that each port has in memory. A port whose ca.pem is lost has no entry until it gets one.
	loaded map[portID]pki.Certs
	// mended are the members whose pair or process has been replaced, so that the survey's word on their health is out of date.
	mended map[string]bool
	access rules.Access
}

type portID struct{ host, address string }

func newModel(c Cluster) model {
	m := model{Cluster: c.clone(), loaded: map[portID]pki.Certs{}, mended: map[string]bool{}, access: rules.NewAccess()}
	candidates := c.candidates()
	for _, host := range m.Members() {
		for port := range host.ports {
			if len(port.CA.Certs) > 0 {
				m.loaded[portID{host.Name, port.Address}] = loadedBy(*port, candidates)
			}
		}
	}
	return m
}

func (c Cluster) clone() Cluster {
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
func (h Host) ports(yield func(*state.Port) bool) {
	for i := range h.Report.Processes {
		for _, port := range []*state.Port{&h.Report.Processes[i].Client, &h.Report.Processes[i].Peer} {
			if port.Address != "" && !yield(port) {
				return
			}
		}
	}
}

// loadedBy is the best guess at what the port trusts: its file, less what it was seen to reject, and the issuer that it serves.
func loadedBy(p state.Port, candidates pki.Certs) pki.Certs {
	cas := rules.Filter(p.CA.Certs, func(ca *x509.Certificate) bool { return !p.Rejects(ca) })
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
		written := state.File{Path: want.path(change.Name), Exists: true, Modified: report.Clock}
		switch change.Action {
		case WriteCerts:
			m.writeCerts(host, state.CertFile{File: written, Certs: change.Certs})
		case WriteTrustStore:
			dir.TrustStore.Certs = change.Certs
		case WriteLedger:
			dir.Ledger = dir.Ledger.Merged(want.Ledger)
		case PlaceCAKey:
			*dir.caKey(change.Name) = state.KeyFile{File: written, ID: pki.KeyIDOf(change.Certs[0].PublicKey)}
		case Discard:
			if change.Name == CAKeyFile {
				dir.CA.Key = state.KeyFile{}
			}
		case IssueLeaf, CommitKey:
			m.writePair(host, change.Kind, imaginedPair(want, change, dir.Leaves[change.Kind], written))
		default:
		}
	}
	if want.Unstage {
		dir.Next, dir.Retiring = state.Pair{}, state.CertFile{}
	}
	dir.tidy(order)
}

func (d *Dir) caKey(name string) *state.KeyFile {
	if name == NextCAKeyFile {
		return &d.Next.Key
	}
	return &d.CA.Key
}

// tidy forgets the links and modes, which every order puts right, and those of other hosts' files that this one has replaced.
func (d *Dir) tidy(order Order) {
	stays := func(name string) bool { return !order.Wanted.Replaces(order.Changes, name) && d.Links[name] == "" }
	d.Aliases, d.Copies = maps.Clone(d.Aliases), rules.Filter(d.Copies, func(other Copy) bool { return stays(other.Files[0]) })
	maps.DeleteFunc(d.Aliases, func(host string, _ state.Pair) bool { return !stays(NodeCert.CertName(host)) })
	d.Links, d.Leftovers = nil, nil
	d.RequestKey, d.KeyBackups, d.Misowned = "", nil, nil
	d.Dir.Mode, d.CA, d.Next = 0, tidied(d.CA), tidied(d.Next)
	for kind, pair := range d.Leaves {
		d.Leaves[kind] = tidied(pair)
	}
	d.PluginLinks = slices.Clone(d.PluginLinks)
	for i := range d.PluginLinks {
		d.PluginLinks[i].Current = true
	}
}

func tidied(p state.Pair) state.Pair {
	p.Cert.Mode, p.Key.Mode, p.Staged = 0, 0, ""
	return p
}

func imaginedPair(want Wanted, change Change, pair state.Pair, written state.File) state.Pair {
	if change.Action == CommitKey {
		pair.Key = state.KeyFile{File: written, ID: pair.Staged}
		return pair
	}
	public := pki.ImagineKey(want.Host + written.Path + written.Modified.String())
	if !change.NewKey && pair.HasKey() {
		public = pair.Leaf().PublicKey
	}
	leaf := pki.ImagineLeaf(want.Issuers[0], want.Leaves[change.Kind].Identity, public, want.Now)
	pair.Cert = state.CertFile{File: written, Certs: pki.Certs{leaf}}
	pair.Key = state.KeyFile{File: state.File{Path: want.path(change.Kind.KeyName(want.Host)), Exists: true}, ID: pki.KeyIDOf(public)}
	return pair
}

func (m model) writeCerts(host Host, file state.CertFile) {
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
			showLoaded(port, m.loaded[id])
		}
	}
}

// writePair is live at once: etcd reads its pair at every handshake.
func (m model) writePair(host Host, kind Kind, pair state.Pair) {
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
			showLoaded(port, m.loaded[portID{host.Name, port.Address}])
		}
	}
}

// showLoaded gives the port the answers that a probe would get from a process with these CAs.
func showLoaded(p *state.Port, loaded pki.Certs) {
	p.Subjects, p.Trust, p.AcceptsOwnLeaf = nil, map[string]state.Trust{}, p.Pair.Cert.Certs.Issuer(loaded) != nil
	for _, ca := range loaded.Unique() {
		p.Subjects = append(p.Subjects, ca.RawSubject)
	}
	for _, ca := range p.CA.Certs {
		p.Trust[pki.Fingerprint(ca)] = state.Trust{Trusted: loaded.Has(ca), Evidence: "rehearsal"}
	}
}

func (m model) restart(host Host, service string) {
	process := host.process(service)
	process.Running, process.Started, process.Startup, m.mended[host.Name] = true, host.Report.Clock, state.Startup{}, true
	for _, port := range []*state.Port{&process.Client, &process.Peer} {
		m.loaded[portID{host.Name, port.Address}], port.Problem, port.Served = port.CA.Certs, "", port.Pair.Cert.Certs
		showLoaded(port, port.CA.Certs)
	}
}
