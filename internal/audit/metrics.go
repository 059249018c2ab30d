package audit

import (
	"fmt"
	"math/big"
	"path"
	"regexp"
	"slices"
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

// Labels are those of a series: the cluster, and the pairs that have a value.
func (r Report) Labels(pairs ...string) string {
	var all []string
	for pair := range slices.Chunk(append([]string{"cluster", r.Cluster}, pairs...), 2) {
		if pair[1] != "" {
			all = append(all, pair[0]+`="`+escapeLabel.Replace(plain(pair[1]))+`"`)
		}
	}
	if all == nil {
		return ""
	}
	return "{" + strings.Join(all, ",") + "}"
}

// Metrics is Prometheus' text format. The x509 metrics have x509-certificate-exporter's names and labels, and ours.
func (r Report) Metrics() string { return metrics(r) }

type gauges struct{ notAfter, notBefore, expired, drift, unknown, inspected, findings, audited *gauge }

// metrics uses only what the JSON has, so that a report that was read back gives the same series.
func metrics(reports ...Report) string {
	var all []*gauge
	newGauge := func(name, help string) *gauge {
		all = append(all, &gauge{name: name, help: help, seen: map[string]bool{}})
		return all[len(all)-1]
	}
	g := gauges{
		notAfter:  newGauge("x509_cert_not_after", "When the certificate ends, as a Unix time."),
		notBefore: newGauge("x509_cert_not_before", "When the certificate starts, as a Unix time."),
		expired:   newGauge("x509_cert_expired", "1 if the certificate had ended at the time of the audit."),
		drift:     newGauge("clustercerts_drift", "1 if the process has not loaded its files. Absent when that is not known."),
		unknown:   newGauge("clustercerts_drift_unknown", "1 if the process is stopped, or could not be compared with its files."),
		inspected: newGauge("clustercerts_host_inspected", "0 if all or part of the host could not be seen."),
		findings:  newGauge("clustercerts_findings", "The number of findings."),
		audited:   newGauge("clustercerts_audit_timestamp_seconds", "When the audit ran, as a Unix time."),
	}
	for _, r := range reports {
		g.add(r)
	}
	var text strings.Builder
	for _, g := range all {
		if len(g.seen) > 0 {
			fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %s gauge\n%s", g.name, g.help, g.name, g.series.String())
		}
	}
	return text.String()
}

func (g gauges) add(r Report) {
	g.audited.set(r.Labels(), instant(r.Time).Unix())
	counts := map[[2]string]int64{}
	for _, f := range r.Findings {
		counts[[2]string{f.Host, string(f.Severity)}]++
	}
	for _, host := range r.Hosts {
		g.inspected.flag(r.Labels("host", host.Name), host.Inspected)
		for _, severity := range severities[1:] {
			g.findings.set(r.Labels("host", host.Name, "severity", string(severity)), counts[[2]string{host.Name, string(severity)}])
		}
		for _, process := range host.Processes {
			series, known := r.Labels("host", host.Name, "process", process.Name), process.State == Current || process.State == Drifted
			if g.unknown.flag(series, !known); known {
				g.drift.flag(series, process.State == Drifted)
			}
		}
		for _, file := range host.Files {
			for _, cert := range file.Certificates {
				if series := r.certLabels(host, file, cert); file.InUse {
					g.notAfter.set(series, instant(cert.NotAfter).Unix())
					g.notBefore.set(series, instant(cert.NotBefore).Unix())
					g.expired.flag(series, cert.DaysLeft < 0)
				}
			}
		}
	}
}

func (r Report) certLabels(host Host, file File, cert Certificate) string {
	var serial string
	if number, isNumber := new(big.Int).SetString(cert.Serial, 16); isNumber {
		serial = number.String()
	}
	return r.Labels(
		"host", host.Name, "kind", file.Kind, "filename", path.Base(file.Path), "filepath", file.Path,
		"embedded_kind", cert.Embedded, "embedded_key", cert.User, "serial_number", serial,
		"subject_CN", attribute(cert.Subject, "CN"), "subject_O", attribute(cert.Subject, "O"),
		"issuer_CN", attribute(cert.Issuer, "CN"), "issuer_O", attribute(cert.Issuer, "O"),
	)
}

// A name is written as in RFC 2253. Any other backslash in it is from plain, and stays.
var (
	namePart     = regexp.MustCompile(`(?:\\.|[^,+\\])+`)
	unescapeName = strings.NewReplacer(`\\`, `\`, `\,`, `,`, `\+`, `+`, `\"`, `"`, `\<`, `<`, `\>`, `>`, `\;`, `;`, `\ `, ` `, `\#`, `#`)
)

// attribute joins the values that a distinguished name has for one type.
func attribute(name, kind string) string {
	var values []string
	for _, part := range namePart.FindAllString(name, -1) {
		if value, found := strings.CutPrefix(part, kind+"="); found {
			values = append(values, unescapeName.Replace(value))
		}
	}
	return strings.Join(values, ",")
}

// instant is the zero time for text that is none.
func instant(text string) time.Time {
	parsed, _ := time.Parse(time.RFC3339, text)
	return parsed
}
