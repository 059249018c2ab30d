package timer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/history"
	"clustercerts/internal/plan"
)

// prove runs the service, unless it is as it was when it last succeeded. It returns what that run did.
func (h Host) prove(changed bool) ([]history.Entry, error) {
	if _, working := command("systemctl", "is-failed", serviceUnit); working != nil && !changed {
		return nil, nil
	}
	// The history only feeds the summary, so one that cannot be read fails nothing.
	before, _ := history.Read(history.Path(h.BinDir))
	began := time.Now()
	_, err := command("systemctl", "start", serviceUnit)
	after, _ := history.Read(history.Path(h.BinDir))
	did := plan.Filter(after, func(entry history.Entry) bool { return entry.By == recordedAs && !slices.Contains(before, entry) })
	if err != nil {
		return did, finding.Refuse(finding.TimerFailed, "mend that, then run timer.yml again", "the timer is installed, but its run failed: %s",
			cmp.Or(failureSince(began), err.Error()))
	}
	return did, nil
}

// failureSince is what the service printed after its totals, or all of it if it did not get that far.
func failureSince(began time.Time) string {
	_, _ = command("journalctl", "--sync")
	log, _ := command("journalctl", "--no-pager", "--output=cat", "--lines=30", fmt.Sprint("--since=@", began.Unix()-1),
		"_SYSTEMD_UNIT="+serviceUnit)
	parts := strings.Split(log, endOfTotals)
	return parts[len(parts)-1]
}
