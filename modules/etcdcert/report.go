package etcdcert

import (
	"fmt"
	"strings"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
)

// Certificate is one leaf, before and after.
type Certificate struct {
	Path         string         `json:"path"`
	SerialBefore string         `json:"serial_before"`
	SerialAfter  string         `json:"serial_after"`
	Reasons      []finding.Code `json:"reasons"`
}

// report describes the changes. after is nil when they were not made.
func report(task *ansible.Task, want etcdpki.Wanted, changes []etcdpki.Change, before etcdpki.Dir, after *etcdpki.Dir) Result {
	task.Changed = len(changes) > 0
	for _, change := range changes {
		step := change.Step(want, before)
		task.Outcome.Steps, task.Diffs = append(task.Outcome.Steps, step), append(task.Diffs, diff(step.Subject, want, change, before, after))
	}
	return Result{Certificates: serials(want, changes, before, after), Reasons: etcdpki.Reasons(changes)}
}

func serials(want etcdpki.Wanted, changes []etcdpki.Change, before etcdpki.Dir, after *etcdpki.Dir) map[etcdpki.Kind]Certificate {
	certificates := map[etcdpki.Kind]Certificate{}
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
			if change.Action == etcdpki.IssueLeaf {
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

func diff(path string, want etcdpki.Wanted, change etcdpki.Change, before etcdpki.Dir, after *etcdpki.Dir) ansible.Diff {
	d := ansible.Diff{Path: path}
	switch change.Action {
	case etcdpki.IssueLeaf:
		d.Before = plan.DescribeCert(before.Leaves[change.Kind].Leaf())
		if d.After = plan.DescribeNew(want.Leaves[change.Kind].Identity, want.Issuers.Leaf(), want.Now); after != nil {
			d.After = plan.DescribeCert(after.Leaves[change.Kind].Leaf())
		}
		if change.NewKey {
			d.After += "key: new\n"
		}
	case etcdpki.WriteCerts, etcdpki.WriteTrustStore:
		old := map[string]pki.Certs{etcdpki.CAFile: before.CA.Cert.Certs, before.TrustStore.Path: before.TrustStore.Certs}
		d.Before, d.After = describeCAs(old[change.Name]), describeCAs(change.Certs)
	case etcdpki.LinkAlias, etcdpki.LinkPlugin:
		d.After = "link to: " + change.Source + "\n"
	case etcdpki.SetMode:
		d.After = fmt.Sprintf("mode: %04o\n", change.Mode)
	case etcdpki.PlaceCAKey, etcdpki.CommitKey:
		d.After = "key: put in place\n"
	case etcdpki.WriteLedger:
		d.Before, d.After = before.Ledger.String(), before.Ledger.Merged(want.Ledger).String()
	case etcdpki.SetOwner:
		d.After = "owner: " + want.Owner + "\n"
	case etcdpki.Remove, etcdpki.Discard, etcdpki.DiscardBackups:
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
