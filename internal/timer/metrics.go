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
clustercerts_renewal_last_success_timestamp_seconds{host=%[1]q} %[2]d
# HELP clustercerts_renewal_failed 1 if the timer's last run failed, or stood aside.
# TYPE clustercerts_renewal_failed gauge
clustercerts_renewal_failed{host=%[1]q} %[3]d
`

func (h Home) writeMetrics(path string, report audit.Report, succeeded bool) error {
	failed, err := 1, error(nil)
	if succeeded {
		failed, err = 0, file{path: h.path(successFile), content: fmt.Appendln(nil, time.Now().Unix()), mode: 0o600}.write()
	}
	text, _ := os.ReadFile(h.path(successFile))
	last, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	metrics := fmt.Appendf([]byte(report.Metrics()), renewalMetrics, report.Hosts[0].Name, last, failed)
	return errors.Join(err, file{path: path, content: metrics, mode: 0o644}.write())
}
