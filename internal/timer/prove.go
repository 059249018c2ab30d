package timer

import (
	"cmp"
	"io"
	"os"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/report/history"
	"clustercerts/internal/report/outcome"
)

const mendAndRetry = "mend that, then run timer.yml again"

// prove runs the service, and returns what that run did.
func (h Host) prove() ([]outcome.Step, error) {
	// The history only feeds the summary, so one that cannot be read fails nothing.
	before, _ := history.Read(history.Path(h.BinDir))
	_ = os.Remove(h.home().path(failureFile))
	_, err := command("systemctl", "start", serviceUnit)
	after, _ := history.Read(history.Path(h.BinDir))
	var did []outcome.Step
	for _, entry := range after {
		if entry.By == recordedAs && !slices.Contains(before, entry) {
			did = append(did, entry.Step())
		}
	}
	if err != nil {
		err = finding.Refuse(finding.TimerFailed, mendAndRetry, "the timer is installed, but its run failed: %s",
			cmp.Or(h.home().lastFailure(), err.Error()))
	}
	return did, err
}

// predict is prove for check mode, with settings that are not stored yet.
func (h Host) predict(settings Settings) ([]outcome.Step, error) {
	r := h.withSettings(Renewal{Unattended: true, Check: true}, settings, io.Discard)
	if err := r.fire(); err != nil {
		return r.predicted, finding.Refuse(finding.TimerFailed, mendAndRetry, "the timer would be installed, but its run would fail: %v", err)
	}
	return r.predicted, nil
}
