// Package handshake asks live ports: what they serve, and whom they let in.
package handshake

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"time"

	"clustercerts/internal/pki"
)

// Timeout bounds one handshake or request.
const Timeout = 5 * time.Second

const maxReply = 1 << 20

// Client is how a port is asked. It uses no proxy and follows no redirect, and never resumes a session, which would show an old leaf.
type Client struct {
	// Login is presented whichever CAs the server names. It may be empty.
	Login      tls.Certificate
	ServerName string
	// From is the local address, where that matters.
	From net.Addr
}

// Config verifies the server under the roots. With none it verifies nothing.
func (c Client) Config(roots pki.Certs) *tls.Config {
	return &tls.Config{
		RootCAs: roots.Pool(), ServerName: c.ServerName, InsecureSkipVerify: len(roots) == 0, //nolint:gosec // The caller's choice.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.Login, nil },
	}
}

// Dial opens a plain connection.
func (c Client) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	return (&net.Dialer{Timeout: Timeout, LocalAddr: c.From}).DialContext(ctx, network, address)
}

// Shown is what one connection showed.
type Shown struct {
	// Dialled is false where the port could not be opened.
	Dialled bool
	// Served is valid or not, and Subjects are those of the CAs whose clients the server takes.
	Served   pki.Certs
	Subjects [][]byte
	// Err is nil when the server accepted the login.
	Err error
}

// Shake connects once. With a login, it waits for the server's verdict on that.
func (c Client) Shake(ctx context.Context, address string) (shown Shown) {
	raw, err := c.Dial(ctx, "tcp", address)
	if err != nil {
		return Shown{Err: err}
	}
	defer raw.Close()
	_ = raw.SetDeadline(time.Now().Add(Timeout))
	config := c.Config(nil)
	config.VerifyConnection = func(state tls.ConnectionState) error {
		shown.Served = state.PeerCertificates
		return nil
	}
	config.GetClientCertificate = func(request *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		shown.Subjects = request.AcceptableCAs
		return &c.Login, nil
	}
	conn := tls.Client(raw, config)
	shown.Dialled, shown.Err = true, conn.HandshakeContext(ctx)
	_, isImpostor := c.Login.PrivateKey.(impostor)
	if shown.Err != nil || c.Login.PrivateKey == nil || isImpostor && len(shown.Subjects) == 0 {
		return shown
	}
	// TLS 1.3 delivers its verdict on the first read. Writing to a closed connection could reset it before then.
	if !isImpostor {
		_, _ = io.WriteString(conn, "GET /version HTTP/1.0\r\n\r\n")
	}
	_, shown.Err = conn.Read(make([]byte, 1))
	return shown
}

// Impostor presents a CA's certificate without having its key.
func Impostor(ca *x509.Certificate) tls.Certificate {
	return tls.Certificate{Certificate: [][]byte{ca.Raw}, PrivateKey: impostor{ca.PublicKey}}
}

type impostor struct{ public crypto.PublicKey }

func (i impostor) Public() crypto.PublicKey { return i.public }

func (i impostor) Sign(io.Reader, []byte, crypto.SignerOpts) ([]byte, error) {
	if key, isRSA := i.public.(*rsa.PublicKey); isRSA {
		return make([]byte, key.Size()), nil
	}
	return make([]byte, 64), nil
}

// Reply is a response that has been read to its end.
type Reply struct {
	http.Response
	Text []byte
}

// Get asks on a connection of its own.
func (c Client) Get(config *tls.Config, url string, header http.Header) (Reply, error) {
	once := &http.Transport{TLSClientConfig: config, DialContext: c.Dial, DisableKeepAlives: true}
	return Fetch(context.Background(), once, url, header, nil)
}

// Fetch posts the body, or with none gets the page. A status is no error.
func Fetch(ctx context.Context, through *http.Transport, url string, header http.Header, body []byte) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	if maps.Copy(request.Header, header); body != nil {
		request.Method = http.MethodPost
	}
	response, err := through.RoundTrip(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if len(text) > maxReply {
		err = fmt.Errorf("the reply exceeds the limit of %d MiB", maxReply>>20)
	}
	return Reply{*response, text}, err
}
