package audit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/release"
)

// ReadReport reads the report.json of this release or an earlier one.
func ReadReport(data []byte) (Report, error) {
	const hint = "\nhint: name the report.json that audit.yml wrote for each cluster"
	var r Report
	err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &r)
	switch {
	case r.Version > Version:
		return r, fmt.Errorf("it has version %d, and this release reads up to %d\nhint: update clustercerts", r.Version, Version)
	case err != nil:
		return r, fmt.Errorf("it is not an audit's JSON: %w"+hint, err)
	case r.Version < 1 || r.Verdict.rank() < 0 || instant(r.Time).IsZero() || len(r.Hosts) == 0 || r.Findings == nil:
		return r, errors.New("it is not the audit of one cluster" + hint)
	}
	for _, host := range r.Hosts {
		isDamaged := func(f File) bool {
			return f.Certificates == nil || slices.ContainsFunc(f.Certificates, func(c Certificate) bool { return c.NotAfter == "" })
		}
		if host.Roles == nil || host.Processes == nil || host.Files == nil || slices.ContainsFunc(host.Files, isDamaged) {
			return r, fmt.Errorf("its part about %q is incomplete\nhint: audit that cluster again", host.Name)
		}
	}
	return r, nil
}

// Overview is the audits of several clusters, as they stand at Time.
type Overview struct {
	Version int      `json:"version"`
	Release string   `json:"release"`
	Time    string   `json:"time"`
	Verdict Severity `json:"verdict"`
	// NextToEnd has the earliest first.
	NextToEnd []Ending `json:"next_to_end"`
	// Clusters has the worst first.
	Clusters []Standing `json:"clusters"`
}

// Standing is one cluster's audit, and what time has made of it.
type Standing struct {
	Cluster string `json:"cluster"`
	// Severity is the audit's verdict, or worse for one of the Doubts.
	Severity   Severity `json:"severity"`
	Doubts     []string `json:"doubts"`
	AgeSeconds int64    `json:"age_seconds"`
	NextToEnd  *Ending  `json:"next_to_end"`
	Report     Report   `json:"report,omitzero"`
}

// Ending is a cluster's certificates of one kind that end on one day. The path is the first one's.
type Ending struct {
	Cluster  string   `json:"cluster"`
	Kind     string   `json:"kind"`
	Path     string   `json:"path"`
	Hosts    []string `json:"hosts"`
	NotAfter string   `json:"not_after"`
	// DaysLeft counts from the overview's time.
	DaysLeft int64 `json:"days_left"`
}

// Combine takes reports with different names. An audit that is older than staleAfter no longer counts as good.
func Combine(reports []Report, now time.Time, staleAfter time.Duration) Overview {
	const shown = 50
	o := Overview{Version: Version, Release: release.Name, Time: timestamp(now), Verdict: OK, NextToEnd: []Ending{}}
	for _, r := range reports {
		standing, ahead := r.standing(now, staleAfter)
		o.Clusters, o.NextToEnd, o.Verdict = append(o.Clusters, standing), append(o.NextToEnd, ahead...), worse(o.Verdict, standing.Severity)
	}
	slices.SortFunc(o.Clusters, func(a, b Standing) int {
		return cmp.Or(b.Severity.rank()-a.Severity.rank(), b.Report.Count(Critical)-a.Report.Count(Critical),
			cmp.Compare(a.daysLeft(), b.daysLeft()), strings.Compare(a.Cluster, b.Cluster))
	})
	slices.SortStableFunc(o.NextToEnd, earlier)
	o.NextToEnd = o.NextToEnd[:min(len(o.NextToEnd), shown)]
	return o
}

func earlier(a, b Ending) int {
	return cmp.Or(strings.Compare(a.NotAfter, b.NotAfter), strings.Compare(a.Cluster, b.Cluster))
}

func (s Standing) daysLeft() int64 {
	if s.NextToEnd == nil {
		return math.MaxInt64
	}
	return s.NextToEnd.DaysLeft
}

// harmless are the kinds whose end stops nothing. The audit and the alerts only warn of them too.
var harmless = []string{"kubelet self-signed", "root's kubeconfig"}

// standing also returns the ends that lie ahead.
func (r Report) standing(now time.Time, staleAfter time.Duration) (Standing, []Ending) {
	age := now.Sub(instant(r.Time))
	s := Standing{Cluster: r.Cluster, Severity: r.Verdict, Doubts: []string{}, AgeSeconds: int64(age.Seconds()), Report: r}
	doubt := func(severity Severity, text string) {
		s.Severity, s.Doubts = worse(s.Severity, severity), append(s.Doubts, text)
	}
	var ended, ahead []Ending
	for _, end := range r.endings(now) {
		if end.DaysLeft < 0 {
			ended = append(ended, end)
		} else {
			ahead = append(ahead, end)
		}
	}
	if len(ahead) > 0 {
		s.NextToEnd = new(ahead[0])
	}
	if len(ended) > 0 {
		severity, end := Warning, ended[0]
		if i := slices.IndexFunc(ended, func(e Ending) bool { return !slices.Contains(harmless, e.Kind) }); i >= 0 {
			severity, end = Critical, ended[i]
		}
		doubt(severity, fmt.Sprintf("%s on %s has ended since the audit, unless it was renewed", end.Path, some(end.Hosts)))
	}
	if age > staleAfter {
		doubt(Warning, "the audit is too old to rely on; run audit.yml")
	} else if age < -time.Hour {
		doubt(Warning, "the audit is dated in the future; check the clocks")
	}
	return s, ahead
}

// endings has the certificates that were in use and valid at the audit, the earliest first.
func (r Report) endings(now time.Time) []Ending {
	var all, merged []Ending
	for _, host := range r.Hosts {
		for _, file := range host.Files {
			if !file.InUse || len(file.Certificates) == 0 {
				continue
			}
			if cert := file.Certificates[0]; cert.Embedded != "cluster" && cert.DaysLeft >= 0 {
				all = append(all, Ending{r.Cluster, file.Kind, file.Path, []string{host.Name}, cert.NotAfter, daysLeft(instant(cert.NotAfter), now)})
			}
		}
	}
	slices.SortStableFunc(all, earlier)
	places := map[string]int{}
	for _, end := range all {
		key := fmt.Sprint(end.DaysLeft, " ", end.Kind)
		if i, seen := places[key]; !seen {
			places[key], merged = len(merged), append(merged, end)
		} else if !slices.Contains(merged[i].Hosts, end.Hosts[0]) {
			merged[i].Hosts = append(merged[i].Hosts, end.Hosts[0])
		}
	}
	return merged
}

func (o Overview) reports() []Report {
	var reports []Report
	for _, s := range o.Clusters {
		reports = append(reports, s.Report)
	}
	return reports
}

// JSON has each cluster's whole report.
func (o Overview) JSON() string { return encode(o, " ") }

// Metrics has the series of every cluster's report.prom, under one heading for each metric.
func (o Overview) Metrics() string { return metrics(o.reports()...) }

// HTML lists the clusters, and opens the page of each.
func (o Overview) HTML() string {
	reports, summary := o.reports(), []string{}
	o.Clusters = slices.Clone(o.Clusters)
	for i, s := range o.Clusters {
		summary = append(summary, plain(fmt.Sprintf("[%s] %s, audited %s: %s",
			s.Severity, s.Cluster, s.Report.Time, strings.Join(append([]string{s.Report.totals()}, s.Doubts...), "; "))))
		o.Clusters[i].Report = Report{} // The page has it once already.
	}
	return page(summary, o, reports...)
}
