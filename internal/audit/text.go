package audit

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"clustercerts/internal/finding"
)

// group is the findings that have one cause and one fix.
type group struct {
	Severity Severity     `json:"severity"`
	Code     finding.Code `json:"code"`
	Fix      string       `json:"fix"`
	Hosts    []string     `json:"hosts"`
	Count    int          `json:"count"`
	// First stands for all of them.
	First Finding `json:"first"`
}

func (r Report) groups() []group {
	groups := []group{}
	for _, f := range r.Findings {
		index := slices.IndexFunc(groups, func(g group) bool { return g.Severity == f.Severity && g.Code == f.Code && g.Fix == f.Fix })
		if index < 0 {
			index, groups = len(groups), append(groups, group{Severity: f.Severity, Code: f.Code, Fix: f.Fix, First: f})
		}
		g := &groups[index]
		// Within a severity, a host's findings are adjacent.
		if g.Count++; len(g.Hosts) == 0 || g.Hosts[len(g.Hosts)-1] != f.Host {
			g.Hosts = append(g.Hosts, f.Host)
		}
	}
	return groups
}

// Headline is the verdict in one line, as a monitoring plugin gives it.
func (r Report) Headline() string { return strings.ToUpper(string(r.Verdict)) + ": " + r.totals() }

func (r Report) totals() string {
	if r.Verdict == OK {
		return "nothing needs doing on " + counted(len(r.Hosts), "host")
	}
	affected := 0
	for _, host := range r.Hosts {
		if host.Severity.rank() >= Warning.rank() {
			affected++
		}
	}
	return fmt.Sprintf("%s and %s on %d of %s",
		counted(r.Count(Critical), "critical finding"), counted(r.Count(Warning), "warning"), affected, counted(len(r.Hosts), "host"))
}

// Summary has the worst first. Its length does not grow with the number of hosts.
func (r Report) Summary() []string {
	const shownGroups, width = 10, 160
	lines, groups := []string{r.Headline()}, r.groups()
	for _, g := range groups[:min(len(groups), shownGroups)] {
		title := fmt.Sprintf("[%s] %s on %s", g.Severity, g.Code, some(g.Hosts))
		if g.Count > len(g.Hosts) {
			title += fmt.Sprintf(" (%d findings)", g.Count)
		}
		example := []rune(g.First.String())
		if len(example) > width {
			example = append(example[:width], []rune("...")...)
		}
		lines = append(append(lines, title, "    "+string(example)), g.First.remedy()...)
	}
	if len(groups) > shownGroups {
		lines = append(lines, fmt.Sprintf("... and %s, in the reports", counted(len(groups)-shownGroups, "more kind")))
	}
	return append(lines, r.nextToEnd()...)
}

func (f Finding) String() string { return strings.TrimSpace(f.Host+" "+f.Path) + ": " + f.Message }

func (f Finding) remedy() []string {
	if f.OtherFix != "" {
		return []string{"    fix: " + f.Fix, "     or: " + f.OtherFix}
	}
	if f.Hint == "" {
		return []string{"    fix: " + f.Fix}
	}
	return []string{"    hint: " + f.Hint, "    fix: " + f.Fix}
}

func (r Report) nextToEnd() []string {
	var line []string
	soonest := int64(math.MaxInt64)
	for _, host := range r.Hosts {
		for _, file := range host.Files {
			for _, cert := range file.Certificates {
				if file.InUse && cert.DaysLeft >= 0 && cert.DaysLeft < soonest {
					soonest = cert.DaysLeft
					line = []string{fmt.Sprintf("Next to end: %s %s, in %s", host.Name, file.Path, counted(int(soonest), "day"))}
				}
			}
		}
	}
	return line
}

// Table is for one node: the verdict, every finding, and the certificates in use, the first to end first.
func (r Report) Table() string {
	var text strings.Builder
	text.WriteString(r.Headline() + "\n")
	for _, f := range r.Findings {
		fmt.Fprintf(&text, "\n[%s] %s: %s\n%s\n", f.Severity, f.Code, f, strings.Join(f.remedy(), "\n"))
	}
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "\nDAYS\tENDS\tFILE\tKEY\tPURPOSE\n")
	for _, host := range r.Hosts {
		files := slices.DeleteFunc(slices.Clone(host.Files), func(f File) bool { return !f.InUse || len(f.Certificates) == 0 })
		slices.SortStableFunc(files, func(a, b File) int { return cmp.Compare(a.Certificates[0].DaysLeft, b.Certificates[0].DaysLeft) })
		for _, file := range files {
			cert := file.Certificates[0]
			date, _, _ := strings.Cut(cert.NotAfter, "T")
			fmt.Fprintf(table, "%d\t%s\t%s\t%s\t%s\n", cert.DaysLeft, date, file.Path, cert.KeyType, file.Purpose)
		}
	}
	_ = table.Flush()
	for _, host := range r.Hosts {
		var states []string
		for _, process := range host.Processes {
			states = append(states, process.Name+" "+string(process.State))
		}
		if states != nil {
			text.WriteString("\nProcesses: " + strings.Join(states, ", ") + "\n")
		}
	}
	return text.String()
}
