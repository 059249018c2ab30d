package handshake

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"syscall"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// A server that is between the two renames of a new pair fails a handshake or two.
const attempts, pause = 4, 300 * time.Millisecond

// Result is what one port made of a connection.
type Result struct {
	state.Endpoint
	// Err is nil when the port admitted the client. Its Verdict says whose fault it is otherwise.
	Err     error
	Verdict Verdict
	Served  pki.Certs
}

// Verdict is how a connection ended.
type Verdict int

// The verdicts.
const (
	Admitted    Verdict = iota
	Unreachable         // No answer came, which says nothing about certificates.
	Rejected            // The server turned the client's certificate away.
	Unserved            // The server showed no certificate, or one that the client does not trust.
)

// Try connects to every endpoint at once, with the pair and trusting the roots.
func Try(ctx context.Context, endpoints []state.Endpoint, pair tls.Certificate, roots pki.Certs) []Result {
	results := make([]Result, len(endpoints))
	var all sync.WaitGroup
	for i, endpoint := range endpoints {
		all.Go(func() {
			for attempt := 1; ; attempt++ {
				results[i] = connect(ctx, endpoint, pair, roots)
				if verdict := results[i].Verdict; verdict == Admitted || verdict == Unreachable || attempt == attempts {
					return
				}
				time.Sleep(pause)
			}
		})
	}
	all.Wait()
	return results
}

func connect(ctx context.Context, endpoint state.Endpoint, pair tls.Certificate, roots pki.Certs) Result {
	shown := Client{Login: pair}.Shake(ctx, endpoint.Address)
	verdict, err := judge(shown, endpoint.Peer, roots)
	return Result{Endpoint: endpoint, Served: shown.Served, Verdict: verdict, Err: err}
}

func judge(shown Shown, isPeerPort bool, roots pki.Certs) (Verdict, error) {
	err := shown.Err
	timedOut, isNet := errors.AsType[net.Error](err)
	// A client port that serves only gRPC hangs up on the request. A peer port does so on a certificate that lacks the sender's address.
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
	switch {
	case !shown.Dialled, isNet && timedOut.Timeout(), hungUp && len(shown.Served) == 0:
		return Unreachable, err
	case len(shown.Served) == 0:
		return Unserved, fmt.Errorf("it serves no certificate: %w", err)
	case err != nil && (isPeerPort || !hungUp):
		return Rejected, fmt.Errorf("it rejects the certificate: %w", err)
	}
	if err := rules.Verify(shown.Served, roots, x509.ExtKeyUsageServerAuth, time.Now()); err != nil {
		return Unserved, fmt.Errorf("its own certificate does not verify: %w", err)
	}
	return Admitted, nil
}
