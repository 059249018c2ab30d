package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"

	"clustercerts/internal/audit"
	"clustercerts/internal/finding"
)

const auditUsage = `Usage: clustercerts audit [OPTION...]

Says what each certificate on this node is for, when it ends, and whether it is the one in use.
It changes nothing. Run it as root.

  --format FORMAT         table (default), json or prom
  --renew-before TIME     warn when less is left, such as 30d (default: a third of the life)
  --etcd-env-dir DIR      where etcd.env is (default /etc)
  --etcd-cert-dir DIR     (default: from etcd.env, or /etc/ssl/etcd/ssl)
  --kube-config-dir DIR   (default /etc/kubernetes)
  --kube-cert-dir DIR     (default: from the API server's manifest, or ssl or pki in that directory)
  --calico-cert-dir DIR   (default /etc/calico/certs)
  --cilium-cert-dir DIR   (default /etc/cilium/certs)
  --help, --version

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
	flags.StringVar(&places.EtcdEnvDir, "etcd-env-dir", "/etc", "")
	flags.StringVar(&places.EtcdCertDir, "etcd-cert-dir", "", "")
	flags.StringVar(&places.KubeConfigDir, "kube-config-dir", "/etc/kubernetes", "")
	flags.StringVar(&places.KubeCertDir, "kube-cert-dir", "", "")
	flags.StringVar(&places.CalicoCertDir, "calico-cert-dir", "/etc/calico/certs", "")
	flags.StringVar(&places.CiliumCertDir, "cilium-cert-dir", "/etc/cilium/certs", "")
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
		fmt.Fprintln(stdout, "clustercerts", version)
		return exitOK
	}
	report, err := audit.Local(context.Background(), places, *renewBefore)
	if err == nil {
		_, err = io.WriteString(stdout, formats[*format](report))
	}
	if err != nil {
		return unknown("%v", err)
	}
	return exitCode(report)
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
