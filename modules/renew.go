package main

import (
	"flag"
	"io"
	"syscall"

	"clustercerts/internal/timer"
)

const renewUsage = `Usage: clustercerts renew [--bin-dir DIR]

Does now what clustercerts-renew.timer does: renews this host's own certificates that are due, under the same keys,
and restarts what has to load them. It needs the settings that timer.yml stores. Run it as root.

  --bin-dir DIR   Kubespray's bin_dir (default: the one that this program is in, or /usr/local/bin)

Exit status: 0 nothing is left undone, 1 something is.
`

func runRenew(args []string, stdout io.Writer) error {
	flags := flag.NewFlagSet("renew", flag.ContinueOnError)
	binDir := flags.String("bin-dir", ownBinDir(), "")
	if help, err := parse(flags, args, renewUsage, stdout); help || err != nil {
		return err
	}
	syscall.Umask(0o022)
	return timer.On(*binDir).Run(stdout)
}
