package etcdcert

import (
	"fmt"
	"strings"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// Certificate is one leaf, before and after.
type Certificate struct {
	Path         string         `json:"path"`
	SerialBefore string         `json:"serial_before"`
	SerialAfter  string         `json:"serial_after"`
	Reasons      []finding.Code `json:"reasons"`
}

// report describes the changes. after is nil when they were not made.
func report(task *ansible.Task, want etcdplan.Wanted, changes []etcdplan.Change, before etcdplan.Dir, after *etcdplan.Dir) Result {
	task.Changed = len(changes) > 0
	for _, change := range changes {
		step := change.Step(want, before)
		task.Outcome.Steps, task.Diffs = append(task.Outcome.Steps, step), append(task.Diffs, diff(step.Subject, want, change, before, after))
	}
	return Result{Certificates: serials(want, changes, before, after), Reasons: etcdplan.Reasons(changes)}
}

func serials(want etcdplan.Wanted, changes []etcdplan.Change, before etcdplan.Dir, after *etcdplan.Dir) map[etcdplan.Kind]Certificate {
	certificates := map[etcdplan.Kind]Certificate{}
	for kind := range want.Leaves {
		old := before.Leaves[kind]
		entry := Certificate{
			Path: old.Cert.Path, SerialBefore: pki.Serial(old.Leaf()), SerialAfter: pki.Serial(old.Leaf()), Reasons: []finding.Code{},
		}
		for _, change := range changes {
			if change.Kind != kind {
				continue
			}
			for _, finding := range change.Findings {
				entry.Reasons = append(entry.Reasons, finding.Code)
			}
			if change.Action == etcdplan.IssueLeaf {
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

func diff(path string, want etcdplan.Wanted, change etcdplan.Change, before etcdplan.Dir, after *etcdplan.Dir) ansible.Diff {
	d := ansible.Diff{Path: path}
	switch change.Action {
	case etcdplan.IssueLeaf:
		d.Before = rules.DescribeCert(before.Leaves[change.Kind].Leaf())
		if d.After = rules.DescribeNew(want.Leaves[change.Kind].Identity, want.Issuers.Leaf(), want.Now); after != nil {
			d.After = rules.DescribeCert(after.Leaves[change.Kind].Leaf())
		}
		if change.NewKey {
			d.After += "key: new\n"
		}
	case etcdplan.WriteCerts, etcdplan.WriteTrustStore:
		old := map[string]pki.Certs{etcdplan.CAFile: before.CA.Cert.Certs, before.TrustStore.Path: before.TrustStore.Certs}
		d.Before, d.After = describeCAs(old[change.Name]), describeCAs(change.Certs)
	case etcdplan.LinkAlias, etcdplan.LinkPlugin:
		d.After = "link to: " + change.Source + "\n"
	case etcdplan.SetMode:
		d.After = fmt.Sprintf("mode: %04o\n", change.Mode)
	case etcdplan.PlaceCAKey, etcdplan.CommitKey:
		d.After = "key: put in place\n"
	case etcdplan.WriteLedger:
		d.Before, d.After = before.Ledger.String(), before.Ledger.Merged(want.Ledger).String()
	case etcdplan.SetOwner:
		d.After = "owner: " + want.Owner + "\n"
	case etcdplan.Remove, etcdplan.Discard, etcdplan.DiscardBackups:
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
