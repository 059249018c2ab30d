package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
)

// commands exit with 1 on a failure, and with 2 when they were called wrongly.
var commands = map[string]func(args []string, stdout io.Writer) error{"history": runHistory, "renew": runRenew}

type usageError struct{ error }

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
		return false, usageError{fmt.Errorf("unexpected argument %q", flags.Arg(0))}
	default:
		return false, nil
	}
}
