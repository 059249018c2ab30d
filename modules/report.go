package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"time"

	"clustercerts/internal/audit"
	"clustercerts/internal/inventory"
)

const reportUsage = `Usage: clustercerts report [OPTION...] [NAME=]FILE...

Prints one report from the report.json of several clusters: the worst first, what ends next anywhere, and the age of
each audit. For example: clustercerts report cert-audit/*/report.json >clusters.html

NAME replaces the cluster's name. A report from before 1.0.0 has none, and gets that of its file or directory.

  --format FORMAT      html (default), json or prom
  --stale-after TIME   an older audit is a warning (default 2d)

Exit status: 0 the report is made, whatever it says; 1 a file cannot be used; 2 it was called wrongly.
`

var overviewFormats = map[string]func(audit.Overview) string{
	"html": audit.Overview.HTML, "json": audit.Overview.JSON, "prom": audit.Overview.Metrics,
}

func runReport(args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("report", flag.ContinueOnError)
	format, staleAfter := flags.String("format", "html", ""), inventory.Duration(2*inventory.Day)
	flags.Func("stale-after", "", func(text string) error { return staleAfter.UnmarshalText([]byte(text)) })
	var files []string
	if help, err := parseWithFiles(flags, args, reportUsage, stdout, &files); help || err != nil {
		return err
	}
	switch {
	case overviewFormats[*format] == nil:
		return usageError{fmt.Errorf("--format must be html, json or prom, not %q", *format)}
	case len(files) == 0:
		return usageError{errors.New("name the report.json of at least one cluster")}
	}
	reports, err := readReports(files)
	if err == nil {
		_, err = io.WriteString(stdout, overviewFormats[*format](audit.Combine(reports, time.Now(), time.Duration(staleAfter))))
	}
	return err
}

// parseWithFiles lets options follow the files too.
func parseWithFiles(flags *flag.FlagSet, args []string, usage string, stdout io.Writer, files *[]string) (help bool, err error) {
	for {
		if help, err = parse(flags, args, usage, stdout); !errors.Is(err, errUnexpected) {
			return help, err
		}
		*files, args = append(*files, flags.Arg(0)), flags.Args()[1:]
	}
}

// readReports takes a copy of a report once. It does not choose between two of one name, since either may be the bad one.
func readReports(files []string) (reports []audit.Report, err error) {
	first := map[string]int{}
	var read []string
	for _, file := range files {
		report, err := readReport(file)
		if err != nil {
			return nil, err
		}
		if i, seen := first[report.Cluster]; !seen {
			first[report.Cluster], reports, read = len(reports), append(reports, report), append(read, file)
		} else if !reflect.DeepEqual(reports[i], report) {
			return nil, fmt.Errorf("%s and %s are both audits of %q\nhint: leave one out, or give it another name: NAME=%[2]s",
				read[i], file, report.Cluster)
		}
	}
	return reports, nil
}

func readReport(file string) (audit.Report, error) {
	var name string
	data, err := os.ReadFile(file)
	if given, rest, isNamed := strings.Cut(file, "="); err != nil && isNamed {
		name, file = given, rest
		data, err = os.ReadFile(file)
	}
	if err != nil {
		return audit.Report{}, fmt.Errorf("%w\nhint: name each cluster's file, as in cert-audit/*/report.json", err)
	}
	report, err := audit.ReadReport(data)
	if err != nil {
		return report, fmt.Errorf("cannot use %s: %w", file, err)
	}
	return report.Named(cmp.Or(name, report.Cluster, nameOfPath(file))), nil
}

// nameOfPath is the last part of the path that is not a name of ours.
func nameOfPath(file string) string {
	path, _ := filepath.Abs(strings.TrimSuffix(file, ".json"))
	for filepath.Base(path) == "report" || filepath.Base(path) == "cert-audit" {
		path = filepath.Dir(path)
	}
	return filepath.Base(path)
}
