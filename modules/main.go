// Command clustercerts is every module in one static binary, and the audit as a command.
package main

import (
	"fmt"
	"os"
	"syscall"

	"clustercerts/internal/ansible"
	"clustercerts/internal/release"
	"clustercerts/modules/certsummary"
	"clustercerts/modules/etcdcert"
	"clustercerts/modules/etcdrestart"
	"clustercerts/modules/etcdround"
	"clustercerts/modules/etcdsign"
	"clustercerts/modules/kuberestart"
	"clustercerts/modules/kuberound"
	"clustercerts/modules/renewtimer"
	"clustercerts/modules/steps"
)

var modules = append([]ansible.Module{
	etcdcert.Module, etcdsign.Module, etcdrestart.Module, kuberestart.Module,
	etcdround.Module, kuberound.Module, renewtimer.Module, certsummary.Module,
}, steps.All...)

const usage = `Usage:
  clustercerts audit       check this node's certificates; see audit --help
  clustercerts history     print what was changed and restarted on this host
  clustercerts renew       renew this host's certificates; see renew --help
  clustercerts report      make one report from several clusters' audits; see report --help
  clustercerts modules     list the Ansible modules that are for your own roles
  clustercerts ARGS_FILE   run a module, as Ansible does; - reads standard input
  clustercerts version     print the release, and the commit that it was built from
`

func main() { os.Exit(run(os.Args[1:])) }

func run(args []string) int {
	if len(args) > 0 && args[0] == "audit" {
		return runAudit(args[1:], os.Stdout, os.Stderr)
	}
	if len(args) > 0 && commands[args[0]] != nil {
		return runCommand(args[0], args[1:])
	}
	if len(args) != 1 {
		fmt.Fprint(os.Stderr, usage)
		return 2
	}
	switch args[0] {
	case "--help", "-h", "help":
		fmt.Print(usage)
	case "--version", "version":
		fmt.Println("clustercerts", release.Name)
	case "modules":
		for _, module := range modules {
			if module.Summary != "" {
				fmt.Println(module.Name)
			}
		}
	default:
		return serve(args[0])
	}
	return 0
}

func serve(argsFile string) int {
	// Directories must come out the same under any umask.
	syscall.Umask(0o022)
	in := os.Stdin
	if argsFile != "-" {
		var err error
		if in, err = os.Open(argsFile); err != nil {
			fmt.Fprintf(os.Stderr, "%v\n%s", err, usage)
			return 2
		}
	}
	if !ansible.Serve(modules, in, os.Stdout) {
		return 1
	}
	return 0
}
