package audit

import (
	"slices"

	"clustercerts/internal/finding"
)

func (h *hostAudit) checkTimer() {
	for _, fault := range h.survey.Observed.Timer {
		fix := remedy{fix: h.playbook("timer.yml")}
		if fault.Code == finding.TimerFailed {
			fix.hint = "first mend what stopped it; `journalctl -u clustercerts-renew` on that host has its runs"
		} else {
			fault.Code = finding.TimerBehind
		}
		h.add(Warning, fault, fix)
	}
}

// Offer makes the command the fix for each finding that it would mend. The playbook becomes the second choice.
func (r Report) Offer(command string, mended []finding.Finding) {
	for i, f := range r.Findings {
		if slices.ContainsFunc(mended, func(m finding.Finding) bool { return m.Code == f.Code && plain(m.Path) == f.Path }) {
			r.Findings[i].Fix, r.Findings[i].Hint, r.Findings[i].OtherFix = command, "", f.Fix
		}
	}
}
