package service

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// Unit is a systemd service, or whatever Command restarts.
type Unit struct {
	Name string
	// Command replaces systemctl. It is run by sh, with Env added to the environment.
	Command string
	Env     []string
	// Wait has Restart wait for systemd's verdict. For etcd that comes only once it has quorum.
	Wait bool
}

// Restart restarts the unit, or starts it.
func (u Unit) Restart(ctx context.Context) error {
	if u.Command != "" {
		_, err := Run(ctx, u.Env, "sh", "-c", u.Command)
		return err
	}
	// A unit that hit its start limit refuses to start until this is done.
	_, _ = Run(ctx, nil, "systemctl", "reset-failed", "--", u.Name)
	args := []string{"restart", "--no-block", "--", u.Name}
	if u.Wait {
		args = []string{"restart", "--", u.Name}
	}
	_, err := Run(ctx, nil, "systemctl", args...)
	return err
}

// Reload has systemd read its unit files again.
func (u Unit) Reload(ctx context.Context) error {
	if u.Command != "" {
		return nil
	}
	_, err := Run(ctx, nil, "systemctl", "daemon-reload")
	return err
}

// State is Show's ActiveState, for which systemd need not work out all the other properties.
func (u Unit) State(ctx context.Context) string { return strings.TrimSpace(u.ask(ctx, "is-active")) }

func (u Unit) ask(ctx context.Context, args ...string) string {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	answer, _ := exec.CommandContext(ctx, "systemctl", append(args, "--", u.Name)...).Output() //nolint:gosec // No shell.
	return string(answer)
}

// Show asks systemd for properties, named with commas between them. One that has several values has a line for each.
// Where there is no systemd, there are none.
func (u Unit) Show(ctx context.Context, names string) map[string]string {
	properties := map[string]string{}
	for line := range strings.Lines(u.ask(ctx, "show", "--property="+names)) {
		name, value, _ := strings.Cut(line, "=")
		properties[name] = strings.TrimSpace(properties[name] + "\n" + value)
	}
	return properties
}

// IsMeantToRun reports that systemd is starting the unit, or has given up after starting it too often.
func (u Unit) IsMeantToRun(ctx context.Context) bool {
	if u.Command != "" {
		return false
	}
	switch properties := u.Show(ctx, "ActiveState,NRestarts,StartLimitBurst"); properties["ActiveState"] {
	case "activating":
		return true
	case "active", "deactivating":
		return properties["NRestarts"] != "0"
	case "failed": // So may one be that somebody has stopped.
		return properties["NRestarts"] == properties["StartLimitBurst"]
	default:
		return false
	}
}

// Environment is where a unit's variables come from. Files win over assignments, and a later file over an earlier.
type Environment struct {
	Assignments, Files, DropIns []string
}

var word = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|\S+`)

// Environment asks systemd. It is empty where there is no answer.
func (u Unit) Environment(ctx context.Context) Environment {
	shown := u.Show(ctx, "Environment,EnvironmentFiles,DropInPaths")
	environment := Environment{DropIns: strings.Fields(shown["DropInPaths"])}
	for _, assignment := range word.FindAllString(shown["Environment"], -1) {
		environment.Assignments = append(environment.Assignments, strings.TrimPrefix(assignment, `"`))
	}
	// Older systemd answers in the singular.
	for line := range strings.Lines(shown["EnvironmentFiles"] + shown["EnvironmentFile"]) {
		pattern, _, _ := strings.Cut(line, " (ignore_errors=")
		files, _ := filepath.Glob(pattern)
		environment.Files = append(environment.Files, files...)
	}
	return environment
}

// etcd logs each of its variables with the value, which may be a secret.
var echoedVariable = regexp.MustCompile(`(?m)^.*recognized (and used )?environment variable.*\n?`)

// A Go program's stack trace would push its cause out of the last lines.
var stackFrame = regexp.MustCompile(`(?m)^.*\n\t\S+\.(go|s):\d+.*\n?`)

// Journal is the end of the unit's log, or "" where there is none.
func (u Unit) Journal() string {
	if u.Command != "" {
		return ""
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	journal, _ := Run(ctx, nil, "journalctl", "--no-pager", "--output=cat", "--lines=100", "--unit", u.Name)
	lines := strings.Split(stackFrame.ReplaceAllString(echoedVariable.ReplaceAllString(journal, ""), ""), "\n")
	return strings.Join(lines[max(0, len(lines)-15):], "\n")
}

// Run runs a program and returns the end of its output, which an error includes.
func Run(ctx context.Context, env []string, program string, args ...string) (string, error) {
	const kept = 8 << 10
	// A file, because a daemon that the command leaves behind would hold a pipe open, then die of it.
	// It is in memory, since on a full disk the output would be lost with no error.
	descriptor, err := unix.MemfdCreate("clustercerts", unix.MFD_CLOEXEC)
	if err != nil {
		return "", fmt.Errorf("cannot run %s: %w", program, err)
	}
	output := os.NewFile(uintptr(descriptor), "output")
	defer func() { _ = output.Close() }()

	command := exec.CommandContext(ctx, program, args...) //nolint:gosec // The operator chooses the command.
	command.Env, command.Stdout, command.Stderr = append(os.Environ(), env...), output, output
	err = command.Run()
	size, _ := output.Seek(0, io.SeekCurrent)
	tail, _ := io.ReadAll(io.NewSectionReader(output, max(0, size-kept), kept))
	text := strings.TrimSpace(string(tail))
	if err != nil {
		return text, fmt.Errorf("%s: %w: %s", program, err, text)
	}
	return text, nil
}
