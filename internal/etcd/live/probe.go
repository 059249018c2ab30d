package live

import (
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"strings"
	"time"

	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// callTimeout bounds one handshake or request.
const callTimeout = 5 * time.Second

// handshake is what one TLS connection showed.
type handshake struct {
	connected bool
	served    pki.Certs
	subjects  [][]byte
	// err is nil when the server accepted the client certificate.
	err error
}

// shake connects once, presenting cert. It never resumes a session, which would show an old leaf.
func shake(ctx context.Context, address string, cert tls.Certificate) handshake {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return handshake{connected: ctx.Err() != nil, err: err}
	}
	defer func() { _ = raw.Close() }()
	deadline, _ := ctx.Deadline()
	_ = raw.SetDeadline(deadline)

	result := handshake{connected: true}
	conn := tls.Client(raw, &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // The point is to see what is served, valid or not.
		VerifyConnection: func(state tls.ConnectionState) error {
			result.served = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			result.subjects = request.AcceptableCAs
			return &cert, nil
		},
	})
	if result.err = conn.HandshakeContext(ctx); result.err != nil {
		return result
	}
	// TLS 1.3 delivers its verdict on the first read. Writing to a closed connection could reset it before then.
	if _, isImpostor := cert.PrivateKey.(impostor); !isImpostor && cert.PrivateKey != nil {
		_, _ = io.WriteString(conn, "GET /version HTTP/1.0\r\n\r\n")
	} else if len(result.subjects) == 0 {
		return result
	}
	_, result.err = conn.Read(make([]byte, 1))
	return result
}

// impostor presents a CA's certificate without having its key.
type impostor struct{ public crypto.PublicKey }

func (i impostor) Public() crypto.PublicKey { return i.public }

func (i impostor) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) {
	if key, isRSA := i.public.(*rsa.PublicKey); isRSA {
		return make([]byte, key.Size()), nil
	}
	return make([]byte, 64), nil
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
			presented = tls.Certificate{Certificate: [][]byte{cas[i].Raw}, PrivateKey: impostor{cas[i].PublicKey}}
		}
		answer := shake(ctx, l.address, presented)
		if len(answer.served) == 0 {
			port.Problem = answer.err.Error()
			return port, answer.connected, nil
		}
		port.Served, port.Subjects = answer.served, answer.subjects
		if len(cas) > 0 {
			l.judge(ctx, &port, cas[i], answer.err, now)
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
	port.AcceptsOwnLeaf = shake(ctx, l.address, pair).err == nil
	if _, known := port.Trust[id]; !known && port.AcceptsOwnLeaf {
		port.Trust[id] = state.Trust{Trusted: true, Evidence: "client certificate"}
	}
}
