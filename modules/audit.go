package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"clustercerts/internal/audit"
	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/release"
	"clustercerts/internal/timer"
)

const auditUsage = `Usage: clustercerts audit [OPTION...]

Says what each certificate on this node is for, when it ends, and whether it is the one in use.
It changes nothing. Run it as root.

  --format FORMAT         table (default), json or prom
  --cluster NAME          the cluster's name in json and prom (default: the timer's certs_cluster_name, or none)
  --renew-before TIME     warn when less is left, such as 30d (default: the timer's threshold, or a third of the life)
` + placesUsage + `  --help, --version

Exit status: 0 all is well, 1 warning, 2 critical, 3 could not tell.
`

// The exit codes of a monitoring plugin.
const (
	exitOK = iota
	exitWarning
	exitCritical
	exitUnknown
)

var formats = map[string]func(audit.Report) string{"table": audit.Report.Table, "json": audit.Report.JSON, "prom": audit.Report.Metrics}

func runAudit(args []string, stdout, stderr io.Writer) int {
	var places audit.Places
	flags := flag.NewFlagSet("audit", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	format, renewBefore, wantsVersion := flags.String("format", "table", ""), flags.String("renew-before", "", ""),
		flags.Bool("version", false, "")
	cluster := flags.String("cluster", "", "")
	placeFlags(flags, &places)
	unknown := func(format string, args ...any) int {
		fmt.Fprintf(stderr, "UNKNOWN: "+format+"\n", args...)
		return exitUnknown
	}
	const seeHelp = "\nhint: see clustercerts audit --help"
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, auditUsage)
		return exitOK
	case err != nil:
		return unknown("%v"+seeHelp, err)
	case flags.NArg() > 0:
		return unknown("unexpected argument %q"+seeHelp, flags.Arg(0))
	case formats[*format] == nil:
		return unknown("--format must be table, json or prom, not %q", *format)
	case *wantsVersion:
		fmt.Fprintln(stdout, "clustercerts", release.Name)
		return exitOK
	}
	var threshold inventory.Duration
	if err := threshold.UnmarshalText([]byte(cmp.Or(*renewBefore, "0"))); err != nil {
		return unknown("--renew-before: %v", err)
	}
	report, err := timer.On(ownBinDir()).Audit(places, threshold, renewCommand(flags))
	if err == nil {
		_, err = io.WriteString(stdout, formats[*format](report.Named(cmp.Or(*cluster, report.Cluster))))
	}
	if err != nil {
		return unknown("%v", err)
	}
	return exitCode(report)
}

// renewCommand names this program as it was called, since a copy need not be on the PATH, and the same directories.
func renewCommand(flags *flag.FlagSet) string {
	command := finding.ShellWord(os.Args[0]) + " renew"
	flags.Visit(func(given *flag.Flag) {
		if strings.HasSuffix(given.Name, "-dir") {
			command += " --" + given.Name + " " + finding.ShellWord(given.Value.String())
		}
	})
	return command
}

// exitCode lets a known fault outrank what could not be seen.
func exitCode(report audit.Report) int {
	switch {
	case slices.ContainsFunc(report.Findings,
		func(f audit.Finding) bool { return f.Severity == audit.Critical && f.Code != finding.NotInspected }):
		return exitCritical
	case report.Verdict == audit.Critical:
		return exitUnknown
	case report.Verdict == audit.Warning:
		return exitWarning
	default:
		return exitOK
	}
}
