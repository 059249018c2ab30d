package timer

import (
	"bytes"
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

func isAboutDates(f finding.Finding) bool {
	return slices.Contains([]finding.Code{finding.RenewalDue, finding.Expired, finding.NotYetValid}, f.Code)
}

// due are the reasons that call for a renewal. A start in the future is more likely the fault of a clock that nobody has confirmed.
func (r *run) due(reasons []finding.Finding) []finding.Finding {
	return plan.Filter(reasons, func(f finding.Finding) bool {
		return f.Code == finding.CrossMissing || isAboutDates(f) && (f.Code != finding.NotYetValid || r.clockConfirmed)
	})
}

// renewable reports whether a new certificate from this CA would differ from the pair's in nothing but its dates and names.
func renewable(pair state.Pair, identity pki.Identity, ca *x509.Certificate) bool {
	old := pair.Leaf()
	if !pair.Key.ID.Fits(old) || ca == nil || !pki.SignedBy(old, ca) {
		return false
	}
	return bytes.Equal(identity.RawSubject, old.RawSubject) || identity.RawSubject == nil && identity.Subject() == old.Subject.String()
}

// leave reports what only a playbook or a person can mend. What will stop the host fails the run.
func (r *run) leave(faults ...finding.Finding) {
	for _, fault := range faults {
		if isAboutDates(fault) || fault.Code.Severity() == finding.Critical {
			r.left = append(r.left, fault.String())
		} else {
			r.warn("left to a playbook: %s", fault)
		}
	}
}

// renewFor reports the reasons that a renewal does not answer, and returns those that it does.
func (r *run) renewFor(reasons []finding.Finding, possible bool) []finding.Finding {
	var due []finding.Finding
	if possible {
		due = r.due(reasons)
	}
	r.leave(plan.Filter(reasons, func(f finding.Finding) bool { return !slices.Contains(due, f) })...)
	return due
}
