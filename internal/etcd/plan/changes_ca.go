package plan

import (
	"crypto/x509"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Bundle returns ca.pem as it should be, and why it differs.
func (w Wanted) Bundle(file state.CertFile) (pki.Certs, []finding.Finding) {
	ours, at := slices.Concat(w.Trust, w.Fresh, w.Distrust), w.path(CAFile)
	switch {
	case len(w.Trust) == 0:
		return file.Certs, nil
	case !slices.ContainsFunc(file.Certs, ours.HasCA):
		fresh := slices.Concat(w.Trust, w.Fresh).Unique()
		return fresh, finding.One(finding.CAMissing, at, "it lacks the cluster's CA")
	}
	var findings []finding.Finding
	if file.Problem != "" {
		findings = finding.One(finding.Unreadable, at, "etcd could not load it: %s", file.Problem)
	}
	for _, ca := range w.Trust {
		if !file.Certs.HasCA(ca) {
			findings = append(findings, finding.New(finding.CAMissing, at, "it lacks the CA %s", shortID(ca)))
		} else if !file.Certs.Has(ca) {
			findings = append(findings, finding.New(finding.CAOutdated, at,
				"the cluster's copy of the CA is another, valid until %s", pki.Date(ca.NotAfter)))
		}
	}
	// Ours come first, because Kubespray signs with the first certificate of the file.
	bundle := slices.Clone(w.Trust)
	if !slices.ContainsFunc(file.Certs, slices.Concat(w.Trust, w.Fresh).HasCA) {
		bundle = slices.Concat(w.Trust, w.Fresh).Unique()
	}
	for _, ca := range file.Certs {
		if w.Distrust.HasCA(ca) {
			findings = append(findings, finding.New(finding.CARetired, at, "it holds the retired CA %s", shortID(ca)))
		} else if !w.Trust.HasCA(ca) {
			bundle = append(bundle, ca)
		}
	}
	if findings == nil {
		return file.Certs, nil
	}
	return bundle, findings
}

// shortID is the start of a fingerprint, which is enough to tell CAs apart.
func shortID(ca *x509.Certificate) string { return pki.Fingerprint(ca)[:23] }

// ledgerChanges come before ca.pem loses a CA, so that no member drops one without remembering it.
func ledgerChanges(want Wanted, dir Dir) []Change {
	if dir.Ledger.Covers(want.Ledger) {
		return nil
	}
	return []Change{{
		Action: WriteLedger, Name: LedgerFile, Findings: finding.One(finding.CARetired, want.path(LedgerFile), "it must list the retired CAs"),
	}}
}

func bundleChanges(want Wanted, dir Dir) []Change {
	var changes []Change
	bundle, findings := want.Bundle(dir.CA.Cert)
	retires := func(certs pki.Certs) bool { return slices.ContainsFunc(certs, want.Distrust.HasCA) }
	// While ca.pem has the retired CA the store is written again, in case a run was killed before the rebuild.
	if store := dir.TrustStore; retires(store.Certs) || retires(dir.CA.Cert.Certs) && store.Certs.HasCA(want.Trust.Leaf()) {
		changes = append(changes, Change{
			Action: WriteTrustStore, Name: store.Path, Certs: bundle,
			Findings: finding.One(finding.CARetired, store.Path, "the system must stop trusting the retired CA"),
		})
	}
	if findings != nil {
		changes = append(changes, Change{Action: WriteCerts, Name: CAFile, Certs: bundle, Findings: findings})
	}
	stage := func(name string, wanted pki.Certs, file state.CertFile) {
		if len(wanted) > 0 && !file.Certs.Has(wanted[0]) {
			changes = append(changes, Change{
				Action: WriteCerts, Name: name, Certs: wanted,
				Findings: finding.One(finding.RotationFiles, want.path(name), "the rotation is not staged here"),
			})
		}
	}
	stage(NextCAFile, want.Next, dir.Next.Cert)
	stage(RetiringCAFile, want.Retiring, dir.Retiring)
	return changes
}

func caKeyChanges(want Wanted, dir Dir) []Change {
	var changes []Change
	place := func(name string, ca pki.Certs, key state.KeyFile) {
		if len(ca) > 0 && !key.ID.Fits(ca[0]) {
			changes = append(changes, Change{
				Action: PlaceCAKey, Name: name, Certs: ca,
				Findings: finding.One(finding.CAKeyMissing, want.path(name), "it does not hold the key of the CA %s", shortID(ca[0])),
			})
		}
	}
	if !want.Unstage || len(want.Next) > 0 {
		place(NextCAKeyFile, orInterrupted(want.NextKeyOf, dir.Next), dir.Next.Key)
	}
	place(CAKeyFile, orInterrupted(want.KeyOf, dir.CA), dir.CA.Key)
	return changes
}

// orInterrupted finishes storing a CA even in a run that wants nothing of it, since its staged key may be the only copy.
func orInterrupted(wanted pki.Certs, ca state.Pair) pki.Certs {
	if len(wanted) > 0 || slices.ContainsFunc(ca.Cert.Certs, ca.Key.ID.Fits) {
		return wanted
	}
	return rules.Filter(ca.Cert.Certs, ca.Staged.Fits)
}

// unstageChanges removes ca-next.pem last: while it exists, the next run knows to finish.
func unstageChanges(want Wanted, dir Dir) []Change {
	var changes []Change
	for _, file := range []state.File{dir.Next.Key.File, dir.Retiring.File, dir.Next.Cert.File} {
		if !want.Unstage || !file.Exists {
			continue
		}
		change := Change{
			Action: Remove, Name: path.Base(file.Path), Findings: finding.One(finding.RotationFiles, file.Path, "the rotation is over"),
		}
		// A backup would be a second copy of the live key, where nobody looks for one.
		if key := dir.Next.Key; file.Path == key.Path && key.ID != "" && (key.ID == dir.CA.Key.ID || key.ID.Fits(want.KeyOf.Leaf())) {
			change.Action = Discard
		}
		changes = append(changes, change)
	}
	return changes
}

// BundleWarnings are about a ca.pem that a host, on its own, cannot mend. signer may be nil.
func BundleWarnings(file state.CertFile, signer *x509.Certificate, now time.Time) []finding.Finding {
	var findings []finding.Finding
	if file.Problem != "" {
		findings = finding.One(finding.Unreadable, file.Path, "etcd could not load it: %s; run etcd_certs.yml", file.Problem)
	}
	if signer != nil && rules.NearEnd(signer, 0, now) {
		findings = append(findings, finding.New(finding.CAExpiring, file.Path,
			"the CA ends on %s, and no certificate can outlive it; run renew_etcd_ca.yml", pki.Date(signer.NotAfter)))
	}
	return findings
}

// Holding is the precondition that the file has these certificates.
func Holding(file state.CertFile) job.Precondition { return job.Holding(string(file.Certs.PEM())) }

// CheckUnchanged refuses changes to the CA's files where another run has been at them. Leaves are judged anew on their host.
func (w Wanted) CheckUnchanged(dir Dir, changes []Change) error {
	staging := w.Replaces(changes, NextCAFile) || w.Replaces(changes, NextCAKeyFile) || w.Replaces(changes, RetiringCAFile)
	if isOurs := len(w.Next) > 0 && dir.Next.Cert.Certs.Has(w.Next[0]); staging && !isOurs {
		if err := w.SawNext.Check(w.path(NextCAFile), Holding(dir.Next.Cert)); err != nil {
			return err
		}
	}
	if !w.Replaces(changes, CAFile) {
		return nil
	}
	return w.SawCA.Check(w.path(CAFile), Holding(dir.CA.Cert))
}
