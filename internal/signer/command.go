package signer

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

const (
	callsAtOnce = 16
	maxAnswer   = 1 << 20
	// After so many in a row no more calls are made, however large the batch is.
	failuresOfADeadSigner = 3 * callsAtOnce
)

// pauses come before each try of one order.
var pauses = []time.Duration{0, time.Second, 4 * time.Second}

// command signs through a shell command: a request on its standard input, certificates on its standard output.
// Neither the line nor what it prints is ever reported, since either may hold a token.
type command struct {
	Outside
	failuresInARow atomic.Int32
}

// ask takes the answer that an earlier run has kept, or else keeps the one that it gets.
func (c *command) ask(order Order, request []byte, now time.Time) (pki.Certs, error) {
	kept, _ := os.ReadFile(c.keptAt(order))
	if certs, _ := pki.ParseCerts(kept); order.stillAnswered(certs, now) != nil {
		return order.stillAnswered(certs, now), nil
	}
	answer, err := c.callUntilAnswered(order, request, now)
	if err != nil {
		return nil, err
	}
	certs, err := order.judge(answer, now)
	if err != nil {
		c.failuresInARow.Add(1)
		return nil, err
	}
	c.failuresInARow.Store(0)
	// Where it cannot be kept, the worst is that it is asked for again.
	if c.KeepIn != "" && os.MkdirAll(c.KeepIn, 0o700) == nil {
		_ = os.WriteFile(c.keptAt(order), certs.PEM(), 0o600)
	}
	return certs, nil
}

// keptAt goes by the key too, since two clusters may have a host of one name.
func (s Outside) keptAt(order Order) string {
	public, err := order.key()
	if err != nil || s.KeepIn == "" {
		return ""
	}
	return filepath.Join(s.KeepIn, fmt.Sprintf("%x.crt", sha256.Sum256([]byte(order.Label+string(pki.KeyIDOf(public))))))
}

func (c *command) callUntilAnswered(order Order, request []byte, now time.Time) (answer []byte, err error) {
	err = errNotAsked
	for _, pause := range pauses {
		if c.failuresInARow.Load() >= failuresOfADeadSigner {
			break
		}
		time.Sleep(pause)
		// A proxy's error page, or half of an answer, may come with the exit code 0.
		answer, err = c.call(order, request, now)
		_, unparsed := pki.ParseCerts(answer)
		if form, _ := otherForm(answer); err == nil && (form != "" || unparsed == nil) {
			break
		}
		c.failuresInARow.Add(1)
	}
	return answer, err
}

func (c *command) call(order Order, request []byte, now time.Time) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(c.Timeout)*time.Second)
	defer cancel()
	var answer limited
	cmd := exec.CommandContext(ctx, "sh", "-c", c.Command) //nolint:gosec // The operator's own command.
	cmd.Stdin, cmd.Stdout, cmd.Env = bytes.NewReader(request), &answer, append(os.Environ(), order.environment(now)...)
	cmd.Dir = c.WorkDir
	// In a group of its own, so that a timeout ends its children too.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return answer.data, nil
	case ctx.Err() != nil:
		return nil, finding.Refuse(finding.SignerFailed, "see whether the signer can be reached from the controller, or raise the sign_timeout",
			"the signing command gave no answer for %s within %ds", order.Label, c.Timeout)
	default:
		return nil, finding.Refuse(finding.SignerFailed,
			"its output is not shown, since it may hold a secret; add 2>>FILE to the command to read it",
			"the signing command failed for %s: %v", order.Label, err)
	}
}

// environment tells the command what a request cannot, or what is hard to read from one in a shell.
func (o Order) environment(now time.Time) []string {
	return []string{
		"CERT_NAME=" + o.Label, "CERT_PROFILE=" + o.profile(), "CERT_CA=" + o.CA,
		"CERT_CN=" + o.Identity.CommonName, "CERT_ORG=" + strings.Join(o.Identity.Organization, ","),
		fmt.Sprint("CERT_DAYS=", o.days(now)), fmt.Sprint("CERT_HOURS=", o.hours(now)),
	}
}

func (o Order) profile() string {
	switch usages := o.Identity.Usages; {
	case o.Identity.IsCA:
		return "ca"
	case slices.Equal(usages, rules.Client):
		return "client"
	case slices.Equal(usages, rules.Server):
		return "server"
	default:
		return "peer"
	}
}

// limited ends a command that prints without end.
type limited struct{ data []byte }

func (l *limited) Write(more []byte) (int, error) {
	if len(l.data)+len(more) > maxAnswer {
		return 0, errors.New("it printed more than 1 MiB")
	}
	l.data = append(l.data, more...)
	return len(more), nil
}
