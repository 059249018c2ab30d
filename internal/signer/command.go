package signer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
)

const (
	callsAtOnce = 16
	maxAnswer   = 1 << 20
)

// Command signs through a shell command: a request on its standard input, certificates on its standard output.
// Neither the line nor what it prints is ever reported, since either may hold a token.
type Command struct {
	Line    string
	Timeout time.Duration
}

// Sign calls the command once for each order. After a failure it starts no more calls, so a dead signer costs one timeout.
func (c Command) Sign(ctx context.Context, now time.Time, orders []Order) []Answer {
	goOn, giveUp := context.WithCancel(ctx)
	defer giveUp()
	return Each(orders, callsAtOnce, func(order Order) (pki.Certs, error) {
		return askFor(goOn, now, order, func(request []byte) (certs pki.Certs, err error) {
			answer, err := c.call(ctx, order, request, now)
			if err == nil {
				certs, err = order.judge(answer, now)
			}
			if err != nil {
				giveUp()
			}
			return certs, err
		})
	})
}

func (c Command) call(ctx context.Context, order Order, request []byte, now time.Time) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	var answer limited
	cmd := exec.CommandContext(ctx, "sh", "-c", c.Line) //nolint:gosec // The operator's own command.
	cmd.Stdin, cmd.Stdout, cmd.Env = bytes.NewReader(request), &answer, append(os.Environ(), order.environment(now)...)
	// In a group of its own, so that a timeout ends its children too.
	cmd.SysProcAttr, cmd.WaitDelay = &syscall.SysProcAttr{Setpgid: true}, time.Second
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return answer.data, nil
	case ctx.Err() != nil:
		return nil, finding.Refuse(finding.SignerFailed, "see whether the signer can be reached from the controller, or raise the sign_timeout",
			"the signing command gave no answer for %s within %s", order.Label, c.Timeout)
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
	case slices.Equal(usages, plan.Client):
		return "client"
	case slices.Equal(usages, plan.Server):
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
