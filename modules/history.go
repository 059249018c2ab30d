package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"clustercerts/internal/report/history"
)

const historyUsage = `Usage: clustercerts history [OPTION...]

Prints the files that playbooks, the timer and clustercerts renew have changed on this host, and what they restarted,
oldest first. Run it as root.

  --format FORMAT   text (default) or json
  --last COUNT      only the newest entries
  --bin-dir DIR     Kubespray's bin_dir (default: the one that this program is in, or the system's usual one)
`

func runHistory(args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("history", flag.ContinueOnError)
	format, last, binDir := flags.String("format", "text", ""), flags.Uint("last", 0, ""), flags.String("bin-dir", ownBinDir(), "")
	if help, err := parse(flags, args, historyUsage, stdout); help || err != nil {
		return err
	}
	if *format != "text" && *format != "json" {
		return usageError{fmt.Errorf("--format must be text or json, not %q", *format)}
	}
	path := history.Path(*binDir)
	entries, err := history.Read(path)
	if *last > 0 && *last < uint(len(entries)) {
		entries = entries[uint(len(entries))-*last:]
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("%w\nhint: run as root", errors.Unwrap(err))
	case err != nil:
	case *format == "json":
		err = json.NewEncoder(stdout).Encode(append([]history.Entry{}, entries...))
	case len(entries) == 0:
		_, err = fmt.Fprintf(stdout, "Nothing is recorded in %s.\n", path)
	default:
		_, err = io.WriteString(stdout, history.Text(entries))
	}
	return err
}
