package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"clustercerts/internal/audit"
)

// commands exit with 1 on a failure, and with 2 when they were called wrongly.
var commands = map[string]func(args []string, stdout io.Writer) error{"history": runHistory, "renew": runRenew, "report": runReport}

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

var errUnexpected = errors.New("unexpected argument")

func runCommand(name string, args []string) int {
	err := commands[name](args, os.Stdout)
	if _, misused := errors.AsType[usageError](err); misused {
		fmt.Fprintf(os.Stderr, "%v\nhint: see clustercerts %s --help\n", err, name)
		return 2
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func parse(flags *flag.FlagSet, args []string, usage string, stdout io.Writer) (help bool, err error) {
	flags.SetOutput(io.Discard)
	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		_, err = io.WriteString(stdout, usage)
		return true, err
	case err != nil:
		return false, usageError{err}
	case flags.NArg() > 0:
		return false, usageError{fmt.Errorf("%w %q", errUnexpected, flags.Arg(0))}
	default:
		return false, nil
	}
}

const placesUsage = `  --etcd-env-dir DIR      where etcd.env is (default /etc)
  --etcd-cert-dir DIR     (default: from etcd.env, or /etc/ssl/etcd/ssl)
  --kube-config-dir DIR   (default /etc/kubernetes)
  --kube-cert-dir DIR     (default: from the API server's manifest, or ssl or pki in that directory)
  --calico-cert-dir DIR   (default /etc/calico/certs)
  --cilium-cert-dir DIR   (default /etc/cilium/certs)
`

func placeFlags(flags *flag.FlagSet, places *audit.Places) {
	flags.StringVar(&places.EtcdEnvDir, "etcd-env-dir", "", "")
	flags.StringVar(&places.EtcdCertDir, "etcd-cert-dir", "", "")
	flags.StringVar(&places.KubeConfigDir, "kube-config-dir", "", "")
	flags.StringVar(&places.KubeCertDir, "kube-cert-dir", "", "")
	flags.StringVar(&places.CalicoCertDir, "calico-cert-dir", "", "")
	flags.StringVar(&places.CiliumCertDir, "cilium-cert-dir", "", "")
}

// ownBinDir goes by the directory in which playbooks leave this program, or else is Kubespray's for this system.
func ownBinDir() string {
	self, _ := os.Executable()
	if binDir, _, found := strings.Cut(self, "/etcd-scripts/"); found {
		return binDir
	}
	if release, _ := os.ReadFile("/etc/os-release"); flatcar.Match(release) {
		return "/opt/bin"
	}
	return "/usr/local/bin"
}

var flatcar = regexp.MustCompile(`(?m)^ID="?flatcar"?$`)
