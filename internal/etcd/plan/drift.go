package plan

import (
	"crypto/x509"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Drift compares what a running member serves and trusts with its files. What
// could not be compared is returned as unknown, never as "no drift".
func Drift(process state.EtcdProcess, restartOnChange bool, now time.Time) (drift, unknown []finding.Finding) {
	if !process.Running {
		return nil, nil
	}
	// A date in the future would still be newer after a restart.
	newer := func(file state.File) bool {
		return state.ChangedSince(file.Modified, process.Started) && file.Modified.Before(now.Add(time.Minute))
	}
	for _, port := range process.Ports() {
		findings, conclusive := portDrift(port)
		drift = append(drift, findings...)
		// A member that waits for quorum answers on the peer port alone, and has not loaded the client port's files yet.
		waiting := port.Problem != "" && process.Peer.Problem == "" && process.Peer.Address != "" && !process.Started.IsZero()
		switch {
		case conclusive || len(findings) > 0:
		case newer(port.CA.File):
			drift = append(drift, finding.New(finding.CAFileNewer, port.Address,
				"%s changed after etcd started (evidence: file time)", port.CA.Path))
		case port.Problem != "" && !waiting:
			unknown = append(unknown, finding.New(finding.DriftUnknown, port.Address, "no TLS handshake: %s", port.Problem))
		case process.Started.IsZero():
			unknown = append(unknown, finding.New(finding.DriftUnknown, port.Address,
				"the probes cannot tell which CAs are loaded, and etcd's process was not found"))
		}
	}
	if drift = append(drift, StartupDrift(process.Startup)...); restartOnChange && len(drift) == 0 {
		return changedFiles(process, newer, unknown)
	}
	return drift, unknown
}

func changedFiles(
	process state.EtcdProcess, newer func(state.File) bool, unknown []finding.Finding,
) (changed, stillUnknown []finding.Finding) {
	if process.Started.IsZero() {
		return nil, append(unknown, finding.New(finding.DriftUnknown, process.Service, "its process was not found, so its age is unknown"))
	}
	for _, port := range process.Ports() {
		for _, file := range []state.File{port.CA.File, port.Pair.Cert.File, port.Pair.Key.File} {
			if fault := finding.New(finding.FilesNewer, file.Path, "it changed after etcd started"); newer(file) &&
				!slices.Contains(changed, fault) {
				changed = append(changed, fault)
			}
		}
	}
	return changed, unknown
}

func portDrift(p state.Port) (findings []finding.Finding, conclusive bool) {
	if p.Problem != "" {
		return nil, false
	}
	if served, disk := p.Served.Leaf(), p.Pair.Leaf(); disk != nil && !disk.Equal(served) {
		findings = finding.One(finding.SerialDiffers, p.Address,
			"it serves serial %s, but %s has %s", pki.Serial(served), p.Pair.Cert.Path, pki.Serial(disk))
	}
	if p.CA.Path == "" {
		return findings, true
	}
	conclusive = true
	loaded := slices.Clone(p.Subjects)
	stale := maps.Clone(p.Trust)
	// CAs often share one name, so those known to be loaded claim their entries first.
	cas := p.CA.Certs.Unique()
	trusted := rules.Filter(cas, func(ca *x509.Certificate) bool { return p.Trust[pki.Fingerprint(ca)].Trusted })
	for _, ca := range slices.Concat(trusted, cas).Unique() {
		trust, known := p.Trust[pki.Fingerprint(ca)]
		delete(stale, pki.Fingerprint(ca))
		index := slices.IndexFunc(loaded, func(subject []byte) bool { return slices.Equal(subject, ca.RawSubject) })
		if index < 0 && (!known || trust.Trusted) {
			trust, known = state.Trust{Evidence: "list of accepted CAs"}, true
		}
		if known && !trust.Trusted {
			findings = append(findings, finding.New(finding.CANotLoaded, p.Address,
				"it does not trust the CA %s in %s (evidence: %s)", shortID(ca), p.CA.Path, trust.Evidence))
			continue
		}
		loaded, conclusive = slices.Delete(loaded, index, index+1), conclusive && known
	}
	// Trust has more entries than the file only when the file is a prediction.
	maps.DeleteFunc(stale, func(_ string, trust state.Trust) bool { return !trust.Trusted })
	if count := max(len(loaded), len(stale)); count > 0 {
		findings = append(findings, finding.New(finding.CAStillLoaded, p.Address,
			"it trusts %d CA(s) that %s no longer holds (evidence: list of accepted CAs)", count, p.CA.Path))
	}
	return findings, conclusive
}
