package audit

import (
	"fmt"
	"path"
	"strings"
	"time"
)

// gauge is one metric. The textfile collector rejects a whole file in which a series repeats.
type gauge struct {
	name, help string
	series     strings.Builder
	seen       map[string]bool
}

func (g *gauge) set(labels string, value int64) {
	if !g.seen[labels] {
		g.seen[labels] = true
		fmt.Fprintf(&g.series, "%s%s %d\n", g.name, labels, value)
	}
}

func (g *gauge) flag(labels string, on bool) { g.set(labels, map[bool]int64{true: 1}[on]) }

var escapeLabel = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func labels(pairs ...string) string {
	var all []string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			all = append(all, pairs[i]+`="`+escapeLabel.Replace(plain(pairs[i+1]))+`"`)
		}
	}
	return "{" + strings.Join(all, ",") + "}"
}

// Metrics is Prometheus' text format. The x509 metrics have x509-certificate-exporter's names and labels, and host.
func (r Report) Metrics() string {
	var gauges []*gauge
	newGauge := func(name, help string) *gauge {
		gauges = append(gauges, &gauge{name: name, help: help, seen: map[string]bool{}})
		return gauges[len(gauges)-1]
	}
	notAfter := newGauge("x509_cert_not_after", "When the certificate ends, as a Unix time.")
	notBefore := newGauge("x509_cert_not_before", "When the certificate starts, as a Unix time.")
	expired := newGauge("x509_cert_expired", "1 if the certificate had ended at the time of the audit.")
	drift := newGauge("clustercerts_drift", "1 if the process has not loaded its files. Absent when that is not known.")
	unknown := newGauge("clustercerts_drift_unknown", "1 if the process is stopped, or could not be compared with its files.")
	inspected := newGauge("clustercerts_host_inspected", "0 if all or part of the host could not be seen.")
	findings := newGauge("clustercerts_findings", "The number of findings.")
	audited, _ := time.Parse(time.RFC3339, r.Time)
	newGauge("clustercerts_audit_timestamp_seconds", "When the audit ran, as a Unix time.").set("", audited.Unix())

	counts := map[[2]string]int64{}
	for _, f := range r.Findings {
		counts[[2]string{f.Host, string(f.Severity)}]++
	}
	for _, host := range r.Hosts {
		inspected.flag(labels("host", host.Name), host.Inspected)
		for _, severity := range severities[1:] {
			findings.set(labels("host", host.Name, "severity", string(severity)), counts[[2]string{host.Name, string(severity)}])
		}
		for _, process := range host.Processes {
			series, known := labels("host", host.Name, "process", process.Name), process.State == Current || process.State == Drifted
			if unknown.flag(series, !known); known {
				drift.flag(series, process.State == Drifted)
			}
		}
		for _, file := range host.Files {
			for _, described := range file.Certificates {
				if series := certLabels(host, file, described); file.InUse {
					notAfter.set(series, described.source.cert.NotAfter.Unix())
					notBefore.set(series, described.source.cert.NotBefore.Unix())
					expired.flag(series, described.DaysLeft < 0)
				}
			}
		}
	}
	var text strings.Builder
	for _, g := range gauges {
		if len(g.seen) > 0 {
			fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %s gauge\n%s", g.name, g.help, g.name, g.series.String())
		}
	}
	return text.String()
}

func certLabels(host Host, file File, described Certificate) string {
	cert := described.source.cert
	return labels(
		"host", host.Name, "kind", file.Kind, "filename", path.Base(file.Path), "filepath", file.Path,
		"embedded_kind", described.Embedded, "embedded_key", described.source.user, "serial_number", cert.SerialNumber.String(),
		"subject_CN", cert.Subject.CommonName, "subject_O", strings.Join(cert.Subject.Organization, ","),
		"issuer_CN", cert.Issuer.CommonName, "issuer_O", strings.Join(cert.Issuer.Organization, ","),
	)
}
