package timer

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"clustercerts/internal/audit"
)

const (
	metricsName = "clustercerts.prom"
	// ownMetricsDir is removed with the timer. A directory that the operator names is not.
	ownMetricsDir = "/var/lib/clustercerts"
)

const renewalMetrics = `# HELP clustercerts_renewal_last_success_timestamp_seconds When the timer last ran and left nothing undone, or 0.
# TYPE clustercerts_renewal_last_success_timestamp_seconds gauge
clustercerts_renewal_last_success_timestamp_seconds%[1]s %[2]d
# HELP clustercerts_renewal_failed 1 if the timer's last run failed, or stood aside.
# TYPE clustercerts_renewal_failed gauge
clustercerts_renewal_failed%[1]s %[3]d
`

// record keeps how a run ended, for the alerts and for the playbooks.
func (h Home) record(metricsFile string, report audit.Report, failure error) error {
	failed, note := 0, file{h.path(successFile), fmt.Appendln(nil, time.Now().Unix()), 0o600}
	if failure != nil {
		failed, note = 1, file{h.path(failureFile), []byte(failure.Error()), 0o600}
	} else {
		_ = os.Remove(h.path(failureFile))
	}
	err := note.write()
	metrics := fmt.Appendf([]byte(report.Metrics()), renewalMetrics, report.Labels("host", report.Hosts[0].Name), h.lastSuccess(), failed)
	return errors.Join(err, file{metricsFile, metrics, 0o644}.write())
}

// lastSuccess is a Unix time, or 0. One from a clock that was ahead does not count, or it would silence the alert.
func (h Home) lastSuccess() int64 {
	text, _ := os.ReadFile(h.path(successFile))
	last, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	if last > time.Now().Add(toleratedSkew).Unix() {
		return 0
	}
	return last
}

func (h Home) lastFailure() string {
	text, _ := os.ReadFile(h.path(failureFile))
	return string(text)
}
