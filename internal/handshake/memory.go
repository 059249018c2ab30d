// Package handshake tries TLS connections for real, in memory or against a live port.
package handshake

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

var versions = map[string]uint16{"TLS1.2": tls.VersionTLS12, "TLS1.3": tls.VersionTLS13}

// InMemory returns the TLS versions in which a server with these options could serve a key of this kind.
func InMemory(options state.TLSOptions, spec pki.KeySpec) ([]string, error) {
	// The key's family decides, and a large RSA key takes long to make.
	if spec.Type == "rsa" {
		spec.Bits = 1024
	}
	ca, err := pki.NewCA("trial", spec, time.Hour, time.Now())
	if err != nil {
		return nil, fmt.Errorf("cannot make a trial key: %w", err)
	}
	server := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{ca.Cert.Raw}, PrivateKey: ca.Key}},
		MinVersion:   max(tls.VersionTLS12, versions[options.MinVersion]), MaxVersion: versions[options.MaxVersion],
		SessionTicketsDisabled: true,
	}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		// etcd also knows the ChaCha20 suites by their names without the hash.
		if slices.ContainsFunc(options.CipherSuites, func(name string) bool { return suite.Name == name || suite.Name == name+"_SHA256" }) {
			server.CipherSuites = append(server.CipherSuites, suite.ID)
		}
	}
	var working []string
	for _, name := range []string{"TLS1.2", "TLS1.3"} {
		if shakes(server, versions[name], ca.Cert) {
			working = append(working, name)
		}
	}
	return working, nil
}

func shakes(server *tls.Config, version uint16, served *x509.Certificate) bool {
	near, far := net.Pipe()
	defer func() { _ = near.Close() }()
	go func() {
		_ = tls.Server(far, server).Handshake()
		_ = far.Close()
	}()
	client := tls.Client(near, &tls.Config{
		MinVersion: version, MaxVersion: version, CipherSuites: server.CipherSuites,
		InsecureSkipVerify: true, //nolint:gosec // The certificate is compared below.
	})
	return client.Handshake() == nil && client.ConnectionState().PeerCertificates[0].Equal(served)
}
