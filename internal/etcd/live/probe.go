package live

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"time"

	"clustercerts/internal/handshake"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

const callTimeout = handshake.Timeout

func (l listener) shake(ctx context.Context, login tls.Certificate) handshake.Shown {
	return handshake.Client{Login: login}.Shake(ctx, l.address)
}

func alerted(err error, alert string) bool {
	return err != nil && strings.HasSuffix(err.Error(), "remote error: tls: "+alert)
}

// probe observes a listener's files and asks its port about each CA in them.
func (l listener) probe(ctx context.Context, now time.Time) (port state.Port, connected bool, err error) {
	if l.address == "" {
		return port, false, nil
	}
	port = state.Port{Address: l.address, Options: l.options, Trust: map[string]state.Trust{}}
	if l.caFile != "" {
		if port.CA, err = observe.Bundle(l.caFile); err != nil {
			return port, false, err
		}
	}
	if port.Pair, err = observe.Pair(l.certFile, l.keyFile); err != nil {
		return port, false, err
	}
	cas := port.CA.Certs.Unique()
	for i := range max(1, len(cas)) {
		var presented tls.Certificate
		if len(cas) > 0 {
			presented = handshake.Impostor(cas[i])
		}
		answer := l.shake(ctx, presented)
		if len(answer.Served) == 0 {
			port.Problem = answer.Err.Error()
			return port, answer.Dialled || os.IsTimeout(answer.Err), nil
		}
		port.Served, port.Subjects = answer.Served, answer.Subjects
		if len(cas) > 0 {
			l.judge(ctx, &port, cas[i], answer.Err, now)
		}
	}
	return port, true, nil
}

// judge reads the alert. Go's TLS server verifies the chain before the
// signature, so a complaint about the signature means that it trusts the CA.
func (l listener) judge(ctx context.Context, port *state.Port, ca *x509.Certificate, answer error, now time.Time) {
	const probe = "handshake probe"
	id := pki.Fingerprint(ca)
	// etcd 3.4 has one alert for every fault, so it means "unknown" only where no other fault is possible.
	faultless := !l.options.Restricted() && pki.ValidAt(ca, now) && pki.Allows(ca, x509.ExtKeyUsageClientAuth)
	switch {
	case alerted(answer, "error decrypting message"):
		port.Trust[id] = state.Trust{Trusted: true, Evidence: probe}
		return
	case alerted(answer, "unknown certificate authority"), alerted(answer, "bad certificate") && faultless:
		port.Trust[id] = state.Trust{Evidence: probe}
	}
	pair, err := tls.LoadX509KeyPair(l.certFile, l.keyFile)
	if err != nil || port.Pair.Cert.Certs.Issuer(pki.Certs{ca}) == nil {
		return
	}
	port.AcceptsOwnLeaf = l.shake(ctx, pair).Err == nil
	if _, known := port.Trust[id]; !known && port.AcceptsOwnLeaf {
		port.Trust[id] = state.Trust{Trusted: true, Evidence: "client certificate"}
	}
}
