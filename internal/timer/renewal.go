package timer

import (
	"bytes"
	"crypto/x509"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/audit"
	"clustercerts/internal/finding"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func isAboutDates(f finding.Finding) bool {
	return slices.Contains([]finding.Code{finding.RenewalDue, finding.Expired, finding.NotYetValid}, f.Code)
}

func isDamage(f finding.Finding) bool {
	return slices.Contains([]finding.Code{
		finding.Missing, finding.Unreadable, finding.KeyMissing, finding.KeyUnreadable, finding.KeyMismatch, finding.Interrupted,
	}, f.Code)
}

// isDue passes over a start in the future, unless the clock can be believed: the peers agree, or the start is a mistake of this host's.
func (r *run) isDue(f finding.Finding, path string) bool {
	if f.Code == finding.NotYetValid {
		return r.Force || r.clockConfirmed || r.replaced.wasAhead(path, time.Now())
	}
	return isAboutDates(f) || f.Code == finding.Forced || f.Code == finding.CrossMissing
}

// renewable reports whether a new certificate from this CA would differ from the pair's in nothing but its dates and names.
func renewable(pair state.Pair, identity pki.Identity, ca *x509.Certificate) bool {
	old := pair.Leaf()
	if !pair.Key.ID.Fits(old) || ca == nil || !pki.SignedBy(old, ca) {
		return false
	}
	return bytes.Equal(identity.RawSubject, old.RawSubject) || identity.RawSubject == nil && identity.Subject() == old.Subject.String()
}

// rebuilds reports a damaged leaf that a person has asked to mend. One from another CA may be the operator's own.
func (r *run) rebuilds(reasons []finding.Finding) bool {
	return !r.Unattended && slices.ContainsFunc(reasons, isDamage) && !finding.Has(reasons, finding.WrongIssuer)
}

// formerNames are for a certificate that is lost: those of its last backup from the CA.
func formerNames(path string, ca *x509.Certificate) pki.Names {
	for _, former := range slices.Backward(observe.Former(filepath.Dir(path), filepath.Base(path))) {
		if !former.IsCA && ca != nil && pki.SignedBy(former, ca) {
			return pki.NamesOf(former)
		}
	}
	return nil
}

// withFormer says so where nothing is left that shows a lost certificate's names.
func (r *run) withFormer(path string, names, former pki.Names) pki.Names {
	if len(names) > 0 && len(former) == 0 {
		r.warn("nothing shows which names %s had. It gets %s; renew.yml adds the inventory's", path, names)
	}
	return names.With(former)
}

// leave reports what this run does not mend. What will stop the host fails the run.
func (r *run) leave(faults ...finding.Finding) {
	for _, fault := range faults {
		switch {
		case !r.installed && audit.NeedsInventory(fault.Code):
		case isAboutDates(fault) || fault.Code == finding.Forced || fault.Code.Severity() == finding.Critical:
			r.left = append(r.left, fault)
		default:
			r.warn("left to a playbook: %s", fault)
		}
	}
}

// renewFor returns the reasons that new dates for the pair answer, and reports the others.
func (r *run) renewFor(reasons []finding.Finding, pair state.Pair, possible bool) []finding.Finding {
	isDue := func(f finding.Finding) bool { return possible && r.isDue(f, pair.Cert.Path) }
	r.leave(rules.Filter(reasons, func(f finding.Finding) bool { return !isDue(f) })...)
	due := rules.Filter(reasons, isDue)
	for i := range due {
		if due[i].Code == finding.Forced {
			due[i].Message = "--force was given"
		}
	}
	if len(due) > 0 {
		r.replaced.note(pair.Cert.Path, pair.Leaf(), time.Now())
	}
	return due
}
