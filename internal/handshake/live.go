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

const (
	timeout = 5 * time.Second
	// A server that is between the two renames of a new pair fails a handshake or two.
	attempts, pause = 4, 300 * time.Millisecond
)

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
	result := Result{Endpoint: endpoint, Verdict: Unreachable}
	raw, err := (&net.Dialer{Timeout: timeout}).DialContext(ctx, "tcp", endpoint.Address)
	if result.Err = err; err != nil {
		return result
	}
	defer func() { _ = raw.Close() }()
	_ = raw.SetDeadline(time.Now().Add(timeout))
	conn := tls.Client(raw, &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // Verified below, so that a bad server still shows its verdict on the client.
		VerifyConnection: func(state tls.ConnectionState) error {
			result.Served = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
	})
	// TLS 1.3 delivers the server's verdict on the first read.
	if _, err = io.WriteString(conn, "GET /version HTTP/1.0\r\n\r\n"); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	result.Verdict, result.Err = judge(result, err, roots)
	return result
}

func judge(result Result, err error, roots pki.Certs) (Verdict, error) {
	timedOut, isNet := errors.AsType[net.Error](err)
	// A client port that serves only gRPC hangs up on the request. A peer port does so on a certificate that lacks the sender's address.
	hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET)
	switch {
	case isNet && timedOut.Timeout(), hungUp && len(result.Served) == 0:
		return Unreachable, err
	case len(result.Served) == 0:
		return Unserved, fmt.Errorf("it serves no certificate: %w", err)
	case err != nil && (result.Peer || !hungUp):
		return Rejected, fmt.Errorf("it rejects the certificate: %w", err)
	}
	if err := rules.Verify(result.Served, roots, x509.ExtKeyUsageServerAuth, time.Now()); err != nil {
		return Unserved, fmt.Errorf("its own certificate does not verify: %w", err)
	}
	return Admitted, nil
}
