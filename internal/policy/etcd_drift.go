package policy

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// Codes for a running etcd that differs from its files.
const (
	CANotLoaded   Code = "ca_not_loaded"
	CAStillLoaded Code = "ca_still_loaded"
	CAFileNewer   Code = "ca_file_newer"
	SerialDiffers Code = "serial_differs"
	FilesNewer    Code = "files_newer"
	DriftUnknown  Code = "drift_unknown"
)

// EtcdProcess is one member of one cluster: its files and what its ports show.
type EtcdProcess struct {
	Service string
	Running bool
	HasData bool `json:",omitempty"`
	PID     int  `json:",omitempty"`
	// Started is zero when the process could not be identified.
	Started time.Time `json:",omitzero"`
	// Advertised are the hosts of the member's own URLs.
	Advertised pki.Names `json:",omitempty"`
	// ClientURLs and PeerURLs are what it advertises. Founders are the peers that it was told of when it joined.
	ClientURLs, PeerURLs, Founders []string `json:",omitempty"`
	HasUsers                       bool     `json:",omitempty"`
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

// Rejects reports live evidence that the process would turn the CA's leaves away.
func (p EtcdProcess) Rejects(ca *x509.Certificate) bool {
	return slices.ContainsFunc(p.Ports(), func(port Port) bool { return port.rejects(ca) })
}

func (p Port) rejects(ca *x509.Certificate) bool {
	trust, known := p.Trust[pki.Fingerprint(ca)]
	provenByLeaf := p.AcceptsOwnLeaf && p.Pair.Cert.Certs.Issuer(pki.Certs{ca}) != nil
	return known && !trust.Trusted && !provenByLeaf
}

// ChangedSince reports whether a file was written after a process started. The
// margin covers the 10 ms steps of start times; no program reads a file that early.
func ChangedSince(modified, started time.Time) bool {
	return !started.IsZero() && modified.After(started.Add(50*time.Millisecond))
}

// Drift compares what a running member serves and trusts with its files. What
// could not be compared is returned as unknown, never as "no drift".
func Drift(process EtcdProcess, restartOnChange bool, now time.Time) (drift, unknown []Finding) {
	if !process.Running {
		return nil, nil
	}
	// A date in the future would still be newer after a restart.
	newer := func(file File) bool {
		return ChangedSince(file.Modified, process.Started) && file.Modified.Before(now.Add(time.Minute))
	}
	for _, port := range process.Ports() {
		findings, conclusive := port.drift()
		drift = append(drift, findings...)
		// A member that waits for quorum answers on the peer port alone, and has not loaded the client port's files yet.
		waiting := port.Problem != "" && process.Peer.Problem == "" && process.Peer.Address != "" && !process.Started.IsZero()
		switch {
		case conclusive || len(findings) > 0:
		case newer(port.CA.File):
			drift = append(drift, found(CAFileNewer, port.Address, "%s changed after etcd started (evidence: file time)", port.CA.Path))
		case port.Problem != "" && !waiting:
			unknown = append(unknown, found(DriftUnknown, port.Address, "no TLS handshake: %s", port.Problem))
		case process.Started.IsZero():
			unknown = append(unknown, found(DriftUnknown, port.Address, "the probes cannot tell which CAs are loaded, and etcd's process was not found"))
		}
	}
	if drift = append(drift, process.Startup.Drift()...); restartOnChange && len(drift) == 0 {
		return changedFiles(process, newer, unknown)
	}
	return drift, unknown
}

func changedFiles(process EtcdProcess, newer func(File) bool, unknown []Finding) (changed, stillUnknown []Finding) {
	if process.Started.IsZero() {
		return nil, append(unknown, found(DriftUnknown, process.Service, "its process was not found, so its age is unknown"))
	}
	for _, port := range process.Ports() {
		for _, file := range []File{port.CA.File, port.Pair.Cert.File, port.Pair.Key.File} {
			if finding := found(FilesNewer, file.Path, "it changed after etcd started"); newer(file) && !slices.Contains(changed, finding) {
				changed = append(changed, finding)
			}
		}
	}
	return changed, unknown
}

func (p Port) drift() (findings []Finding, conclusive bool) {
	if p.Problem != "" {
		return nil, false
	}
	if served, disk := p.Served.Leaf(), p.Pair.Leaf(); disk != nil && !disk.Equal(served) {
		findings = because(SerialDiffers, p.Address, "it serves serial %s, but %s has %s", pki.Serial(served), p.Pair.Cert.Path, pki.Serial(disk))
	}
	if p.CA.Path == "" {
		return findings, true
	}
	conclusive = true
	loaded := slices.Clone(p.Subjects)
	stale := maps.Clone(p.Trust)
	// CAs often share one name, so those known to be loaded claim their entries first.
	cas := p.CA.Certs.Unique()
	trusted := filter(cas, func(ca *x509.Certificate) bool { return p.Trust[pki.Fingerprint(ca)].Trusted })
	for _, ca := range slices.Concat(trusted, cas).Unique() {
		trust, known := p.Trust[pki.Fingerprint(ca)]
		delete(stale, pki.Fingerprint(ca))
		index := slices.IndexFunc(loaded, func(subject []byte) bool { return slices.Equal(subject, ca.RawSubject) })
		if index < 0 && (!known || trust.Trusted) {
			trust, known = Trust{Evidence: "list of accepted CAs"}, true
		}
		if known && !trust.Trusted {
			findings = append(findings, found(CANotLoaded, p.Address, "it does not trust the CA %s in %s (evidence: %s)", shortID(ca), p.CA.Path, trust.Evidence))
			continue
		}
		loaded, conclusive = slices.Delete(loaded, index, index+1), conclusive && known
	}
	// Trust has more entries than the file only when the file is a prediction.
	maps.DeleteFunc(stale, func(_ string, trust Trust) bool { return !trust.Trusted })
	if count := max(len(loaded), len(stale)); count > 0 {
		findings = append(findings, found(CAStillLoaded, p.Address, "it trusts %d CA(s) that %s no longer holds (evidence: list of accepted CAs)", count, p.CA.Path))
	}
	return findings, conclusive
}
