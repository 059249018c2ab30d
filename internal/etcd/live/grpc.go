package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"clustercerts/internal/handshake"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// api talks to the cluster with the member's own files, as they are on disk now.
type api struct {
	Config
	clients, own, peers *http.Transport
	// clusterID is from the last peer that was asked.
	clusterID string
	// asAdvertised has the member itself asked where its clients find it.
	asAdvertised bool
}

func (c Config) connect() *api {
	identity := c.client
	if leaf, _ := observe.Cert(identity.certFile); len(leaf.Certs) > 0 && !pki.Allows(leaf.Certs[0], x509.ExtKeyUsageClientAuth) {
		identity = c.peer
	}
	own := newClient(c.client, identity, true)
	// The listen address need not be among the certificate's names, so only the chain is checked.
	own.TLSClientConfig.InsecureSkipVerify = true
	own.TLSClientConfig.VerifyConnection = func(state tls.ConnectionState) error {
		ca, _ := observe.Bundle(c.client.caFile)
		return rules.Verify(state.PeerCertificates, ca.Certs, x509.ExtKeyUsageServerAuth, time.Now())
	}
	return &api{Config: c, own: own, clients: newClient(c.client, identity, true), peers: newClient(c.peer, c.peer, false)}
}

// newClient leaves out what it cannot read: the request then fails, and says why.
func newClient(trust, identity listener, http2 bool) *http.Transport {
	ca, _ := observe.Bundle(trust.caFile)
	return &http.Transport{ForceAttemptHTTP2: http2, TLSHandshakeTimeout: callTimeout, TLSClientConfig: &tls.Config{
		RootCAs: ca.Certs.Pool(),
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(identity.certFile, identity.keyFile)
			return &pair, err
		},
	}}
}

func (a *api) close() {
	for _, client := range []*http.Transport{a.clients, a.own, a.peers} {
		client.CloseIdleConnections()
	}
}

func (a *api) ownURL() string { return "https://" + a.client.address }

// statusError is etcd's own answer, as opposed to a failure to reach it.
type statusError struct{ code, text string }

func (e *statusError) Error() string { return e.text }

// clientFor checks the names in every certificate but the member's own.
func (a *api) clientFor(endpoint string) *http.Transport {
	if endpoint == a.ownURL() {
		return a.own
	}
	return a.clients
}

// call makes one gRPC call.
func (a *api) call(ctx context.Context, endpoint, method string, payload []byte) (message, error) {
	response, err := handshake.Fetch(ctx, a.clientFor(endpoint), endpoint+"/etcdserverpb."+method, grpcHeader(), framed(payload))
	if err == nil {
		err = statusOf(&response.Response)
	}
	if err != nil {
		return message{}, err
	}
	if len(response.Text) < 5 {
		return message{}, errMalformed
	}
	return decode(response.Text[5:])
}

func grpcHeader() http.Header {
	return http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
}

func framed(payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload))), payload...) //nolint:gosec // A few bytes.
}

// statusOf is for a response that has been read to its end.
func statusOf(response *http.Response) error {
	field := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	if code := field("Grpc-Status"); code != "0" {
		text, _ := url.PathUnescape(field("Grpc-Message"))
		return &statusError{code: code, text: cmp.Or(text, "HTTP "+response.Status)}
	}
	return nil
}

// get returns the page even where its status is an error.
func get(ctx context.Context, client *http.Transport, url string) ([]byte, http.Header, error) {
	reply, err := handshake.Fetch(ctx, client, url, nil, nil)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %s", url, reply.Status)
	}
	return reply.Text, reply.Header, err
}
