package live

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

const maxReply = 1 << 20

// api talks to the cluster with the member's own files, as they are on disk now.
type api struct {
	Config
	clients, own, peers *http.Client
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
	own := tlsConfig(c.client, identity)
	// The listen address need not be among the certificate's names, so only the chain is checked.
	own.InsecureSkipVerify = true
	own.VerifyConnection = func(state tls.ConnectionState) error {
		ca, _ := observe.Bundle(c.client.caFile)
		return rules.Verify(state.PeerCertificates, ca.Certs, x509.ExtKeyUsageServerAuth, time.Now())
	}
	return &api{
		Config: c, clients: newClient(tlsConfig(c.client, identity), true),
		own: newClient(own, true), peers: newClient(tlsConfig(c.peer, c.peer), false),
	}
}

// tlsConfig leaves out what it cannot read: the request then fails, and says why.
func tlsConfig(trust, identity listener) *tls.Config {
	ca, _ := observe.Bundle(trust.caFile)
	return &tls.Config{
		RootCAs: ca.Certs.Pool(), MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			pair, err := tls.LoadX509KeyPair(identity.certFile, identity.keyFile)
			return &pair, err
		},
	}
}

func newClient(config *tls.Config, http2 bool) *http.Client {
	return &http.Client{
		Timeout:       callTimeout,
		Transport:     &http.Transport{TLSClientConfig: config, ForceAttemptHTTP2: http2, TLSHandshakeTimeout: callTimeout},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (a *api) close() {
	for _, client := range []*http.Client{a.clients, a.own, a.peers} {
		client.CloseIdleConnections()
	}
}

func (a *api) ownURL() string { return "https://" + a.client.address }

// statusError is etcd's own answer, as opposed to a failure to reach it.
type statusError struct{ code, text string }

func (e *statusError) Error() string { return e.text }

// clientFor checks the names in every certificate but the member's own.
func (a *api) clientFor(endpoint string) *http.Client {
	if endpoint == a.ownURL() {
		return a.own
	}
	return a.clients
}

// call makes one gRPC call.
func (a *api) call(ctx context.Context, endpoint, method string, payload []byte) (message, error) {
	body := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload))), payload...) //nolint:gosec // A few bytes.
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint+"/etcdserverpb."+method, bytes.NewReader(body))
	if err != nil {
		return message{}, err
	}
	request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}}
	response, reply, err := fetch(a.clientFor(endpoint), request)
	if err != nil {
		return message{}, err
	}
	field := func(name string) string { return cmp.Or(response.Trailer.Get(name), response.Header.Get(name)) }
	if code := field("Grpc-Status"); code != "0" {
		text, _ := url.PathUnescape(field("Grpc-Message"))
		return message{}, &statusError{code: code, text: cmp.Or(text, "HTTP "+response.Status)}
	}
	if len(reply) < 5 {
		return message{}, errMalformed
	}
	return decode(reply[5:])
}

// get returns the page even where its status is an error.
func get(ctx context.Context, client *http.Client, url string) ([]byte, http.Header, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, nil, err
	}
	response, reply, err := fetch(client, request)
	if err == nil && !strings.HasPrefix(response.Status, "200") {
		err = fmt.Errorf("%s answered %s", url, response.Status)
	}
	return reply, response.Header, err
}

// fetched is a response whose body has been read and closed.
type fetched struct {
	Status          string
	Header, Trailer http.Header
}

func fetch(client *http.Client, request *http.Request) (fetched, []byte, error) {
	response, err := client.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		return fetched{}, nil, wrapped.Err
	} else if err != nil {
		return fetched{}, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if len(reply) > maxReply {
		err = fmt.Errorf("the reply exceeds the limit of %d MiB", maxReply>>20)
	}
	return fetched{Status: response.Status, Header: response.Header, Trailer: response.Trailer}, reply, err
}
