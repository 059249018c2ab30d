package main

import (
	"errors"
	"flag"
	"io"
	"os"
	"syscall"

	"clustercerts/internal/timer"
)

const renewUsage = `Usage: clustercerts renew [OPTION...]

Renews this host's own certificates that are due, under the same keys and names, rebuilds those that are damaged or
missing, and restarts what has to load them. It changes no CA. Run it as root, on each control plane and etcd member.

It goes by the renewal timer's settings. Without a timer, or with one of the directories below, it learns the host from
its processes and files.

  --check                 say what it would do, and change nothing
  --force                 renew every certificate, due or not
  --unattended            run as the timer does: rebuild nothing, and refuse beside Kubespray's timer
  --bin-dir DIR           Kubespray's bin_dir (default: the one that this program is in, or the system's usual one)
` + placesUsage + `
Exit status: 0 nothing is left undone, 1 something is, 2 it was called wrongly.
`

func runRenew(args []string, stdout io.Writer) error {
	var how timer.Renewal
	flags := flag.NewFlagSet("renew", flag.ContinueOnError)
	binDir := flags.String("bin-dir", ownBinDir(), "")
	flags.BoolVar(&how.Check, "check", false, "")
	flags.BoolVar(&how.Force, "force", false, "")
	flags.BoolVar(&how.Unattended, "unattended", false, "")
	placeFlags(flags, &how.Places)
	if help, err := parse(flags, args, renewUsage, stdout); help || err != nil {
		return err
	}
	if os.Geteuid() != 0 {
		return errors.New("only root can read the CAs' keys and restart the programs\nhint: run as root")
	}
	syscall.Umask(0o022)
	return timer.On(*binDir).Renew(how, stdout)
}
