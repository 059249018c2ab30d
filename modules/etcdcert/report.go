package etcdcert

import (
	"fmt"
	"path/filepath"
	"strings"

	"clustercerts/internal/ansible"
	"clustercerts/internal/pki"
	"clustercerts/internal/policy"
)

// Certificate is one leaf, before and after.
type Certificate struct {
	Path         string        `json:"path"`
	SerialBefore string        `json:"serial_before"`
	SerialAfter  string        `json:"serial_after"`
	Reasons      []policy.Code `json:"reasons"`
}

// report describes the changes. after is nil when they were not made.
func report(task *ansible.Task, want policy.EtcdWanted, changes []policy.Change, before policy.EtcdDir, after *policy.EtcdDir) Result {
	task.Changed = len(changes) > 0
	for _, change := range changes {
		task.Diffs = append(task.Diffs, diff(want, change, before, after))
	}
	return Result{Certificates: serials(want, changes, before, after), Reasons: policy.Reasons(changes)}
}

func serials(want policy.EtcdWanted, changes []policy.Change, before policy.EtcdDir, after *policy.EtcdDir) map[policy.Kind]Certificate {
	certificates := map[policy.Kind]Certificate{}
	for kind := range want.Leaves {
		old := before.Leaves[kind]
		entry := Certificate{Path: old.Cert.Path, SerialBefore: pki.Serial(old.Leaf()), SerialAfter: pki.Serial(old.Leaf()), Reasons: []policy.Code{}}
		for _, change := range changes {
			if change.Kind != kind {
				continue
			}
			for _, finding := range change.Findings {
				entry.Reasons = append(entry.Reasons, finding.Code)
			}
			if change.Action == policy.IssueLeaf {
				entry.SerialAfter = ""
			}
		}
		if after != nil {
			entry.SerialAfter = pki.Serial(after.Leaves[kind].Leaf())
		}
		certificates[kind] = entry
	}
	return certificates
}

func diff(want policy.EtcdWanted, change policy.Change, before policy.EtcdDir, after *policy.EtcdDir) ansible.Diff {
	d := ansible.Diff{Path: change.Name}
	if !filepath.IsAbs(d.Path) {
		d.Path = filepath.Join(want.Dir, change.Name)
	}
	switch change.Action {
	case policy.IssueLeaf:
		d.Before = policy.DescribeCert(before.Leaves[change.Kind].Leaf())
		if d.After = policy.DescribeNew(want.Leaves[change.Kind].Identity, want.Issuers.Leaf(), want.Now); after != nil {
			d.After = policy.DescribeCert(after.Leaves[change.Kind].Leaf())
		}
		if change.NewKey {
			d.After += "key: new\n"
		}
	case policy.WriteCerts, policy.WriteTrustStore:
		old := map[string]pki.Certs{policy.CAFile: before.CA.Cert.Certs, before.TrustStore.Path: before.TrustStore.Certs}
		d.Before, d.After = describeCAs(old[change.Name]), describeCAs(change.Certs)
	case policy.LinkAlias, policy.LinkPlugin:
		d.After = "link to: " + change.Source + "\n"
	case policy.SetMode:
		d.After = fmt.Sprintf("mode: %04o\n", change.Mode)
	case policy.PlaceCAKey, policy.CommitKey:
		d.After = "key: put in place\n"
	case policy.WriteLedger:
		d.Before, d.After = before.Ledger.String(), before.Ledger.Merged(want.Ledger).String()
	case policy.Remove, policy.Discard:
		d.Before = "present\n"
	}
	return d
}

func describeCAs(cas pki.Certs) string {
	var text strings.Builder
	for _, ca := range cas {
		fmt.Fprintf(&text, "CA %q, serial %s, until %s\n", ca.Subject.CommonName, pki.Serial(ca), pki.Date(ca.NotAfter))
	}
	return text.String()
}
