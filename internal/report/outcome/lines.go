package outcome

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"

	"clustercerts/internal/finding"
)

// actions is the order in which they are told.
var actions = []Action{Issued, Renewed, Changed, Restarted}

var words = map[Action]struct{ verb, noun string }{
	Issued: {"issue", "certificate"}, Renewed: {"renew", "certificate"}, Changed: {"change", "other file"}, Restarted: {"restart", "process"},
}

// lines has the details first and the headline last, next to Ansible's recap. Their number does not grow with the fleet.
func (r Result) lines() []string {
	lines := slices.Concat(r.notes, r.groups(), r.refusedLine(), r.remnantLines(), r.failureLines(), []string{r.headline()})
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return lines
}

func (r Result) headline() string {
	var parts []string
	for _, action := range actions {
		if count := r.Totals[action]; count > 0 {
			parts = append(parts, r.verb(action)+" "+counted(count, words[action].noun))
		}
	}
	if verb := map[bool]string{false: "evicted ", true: "evict "}[r.CheckMode]; r.Evicted > 0 {
		parts = append(parts, verb+counted(r.Evicted, "pod"))
	}
	if r.Connections > 0 {
		parts = append(parts, "checked "+counted(r.Connections, "connection"))
	}
	work := strings.Join(parts, ", ")
	if r.CheckMode && work != "" {
		work = "would " + work
	}
	switch r.Status {
	case Failed:
		work = "FAILED on " + finding.Some(r.failedHosts()) + "; " + cmp.Or(work, "no certificate changed")
	case Waiting:
		work = "waiting for you; " + cmp.Or(work, "no certificate changed")
	case Unfinished:
		work = "the playbook ended early; " + cmp.Or(work, "no certificate changed")
	case Unchanged:
		work = "nothing to do"
	default:
		work = cmp.Or(work, "see the tasks that report a change")
	}
	if len(r.Warnings) > 0 {
		work += "; " + counted(len(r.Warnings), "warning") + " above"
	}
	return strings.ToUpper(work[:1]) + work[1:] + "." + r.expiry()
}

func (r Result) verb(action Action) string {
	if r.CheckMode {
		return words[action].verb
	}
	return string(action)
}

func (r Result) expiry() string {
	switch next := r.NextExpiry; {
	case next == nil:
		return ""
	case r.left < 0:
		return fmt.Sprintf(" Expired %s ago: %s on %s.", span(-r.left), next.Path, next.Host)
	default:
		return fmt.Sprintf(" Next expiry in %s: %s on %s.", span(r.left), next.Path, next.Host)
	}
}

func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d >= 2*day:
		return counted(int(d/day), "day")
	case d >= 2*time.Hour:
		return counted(int(d/time.Hour), "hour")
	default:
		return counted(int(d/time.Minute), "minute")
	}
}

// groups has a line for each action and reason.
func (r Result) groups() []string {
	var lines []string
	for _, action := range actions {
		byReason := map[finding.Code][]Step{}
		for _, step := range r.Steps {
			if step.Action == action {
				byReason[step.Reason] = append(byReason[step.Reason], step)
			}
		}
		for _, reason := range slices.Sorted(maps.Keys(byReason)) {
			lines = append(lines, r.group(action, reason, byReason[reason]))
		}
	}
	return capped(lines, 20)
}

func (r Result) group(action Action, reason finding.Code, steps []Step) string {
	var subjects, hosts []string
	for _, step := range steps {
		subjects, hosts = append(subjects, shortName(step.Subject)), append(hosts, step.Host)
	}
	title := fmt.Sprintf("%s %d", r.verb(action), len(steps))
	if reason != "" {
		title += fmt.Sprintf(" (%s)", reason)
	}
	return fmt.Sprintf("  %s: %s on %s", title, finding.Some(distinct(subjects)), finding.Some(distinct(hosts)))
}

func (r Result) refusedLine() []string {
	var credentials, hosts []string
	for _, refusal := range r.Refused {
		credentials, hosts = append(credentials, refusal.Credential), append(hosts, refusal.Host)
	}
	if hosts == nil {
		return nil
	}
	return []string{fmt.Sprintf("  refused %d: %s on %s", len(hosts), finding.Some(distinct(credentials)), finding.Some(distinct(hosts)))}
}

// shortName keeps the directory of kubeadm's etcd, whose ca.crt is not the cluster's.
func shortName(subject string) string {
	if path.Base(path.Dir(subject)) == "etcd" {
		return "etcd/" + path.Base(subject)
	}
	return path.Base(subject)
}

func (r Result) failureLines() []string {
	const width = 200
	hosts := map[string][]string{}
	for _, failure := range r.Failures {
		if r.Status == Waiting {
			return strings.Split(failure.Message, "\n") // Its commands are to be pasted.
		}
		// A heading is of no use without its first item.
		first, _, _ := strings.Cut(strings.Replace(strings.TrimSpace(failure.Message), ":\n", ": ", 1), "\n")
		hosts[first] = append(hosts[first], failure.Host)
	}
	var lines []string
	for _, message := range slices.Sorted(maps.Keys(hosts)) {
		lines = append(lines, fmt.Sprintf("  failed on %s: %.*s", finding.Some(distinct(hosts[message])), width, message))
	}
	return capped(lines, 5)
}

func (r Result) failedHosts() []string {
	var hosts []string
	for _, failure := range r.Failures {
		hosts = append(hosts, failure.Host)
	}
	return distinct(hosts)
}

func capped(lines []string, most int) []string {
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most], fmt.Sprintf("  ... and %d more", len(lines)-most))
}

func distinct(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func counted(count int, noun string) string {
	switch {
	case count == 1:
	case strings.HasSuffix(noun, "s"):
		noun += "es"
	default:
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

// Printable keeps a host's or a certificate's text from steering the terminal.
func Printable(line string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, line)
}
