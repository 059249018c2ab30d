package timer

import (
	"io"
	"time"

	"clustercerts/internal/audit"
	"clustercerts/internal/inventory"
)

// Audit judges this node with no inventory, by the thresholds that Renew has here unless renewBefore gives another.
// It offers the command for whatever that would mend.
func (h Host) Audit(places audit.Places, renewBefore inventory.Duration, command string) (audit.Report, error) {
	h.machine = unasked{h.machine}
	r, err := h.prepare(Renewal{Check: true, Places: places}, io.Discard)
	if err != nil {
		return audit.Report{}, err
	}
	seen := h.machine.look(r.vars)
	if r.vars.Etcd.IsMember() || r.vars.Kube.IsControlPlane() {
		r.onlyDecides = true
		_ = r.renew(seen) // What it would refuse is not among what it mends.
	}
	if renewBefore != 0 {
		r.vars.Etcd.RenewBefore, r.vars.Kube.RenewBefore = renewBefore, renewBefore
	}
	seen.Timer = h.Faults(nil)
	report := r.judge(seen)
	report.Offer(command, r.mended)
	return report, nil
}

// unasked keeps the audit from waiting for other hosts.
type unasked struct{ machine }

func (unasked) askClocks([]witness) map[string]time.Duration { return nil }

func (unasked) findPeers(audit.Settings) map[string]string { return nil }
