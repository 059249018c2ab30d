package rules_test

import (
	"crypto/tls"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// etcd serves with crypto/tls, so that is the judge.
func TestCheckKeyAgreesWithRealHandshakes(t *testing.T) {
	pairs := map[string]pki.CA{}
	for _, family := range []string{"rsa", "ecdsa"} {
		pair, err := pki.NewCA("trial", pki.KeySpec{Type: family, Bits: 1024}, time.Hour, time.Now())
		require.NoError(t, err)
		pairs[family] = pair
	}
	versions := map[string]uint16{"TLS1.2": tls.VersionTLS12, "TLS1.3": tls.VersionTLS13}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		for _, limits := range [][2]string{{"", ""}, {"TLS1.3", ""}, {"", "TLS1.2"}} {
			options := state.TLSOptions{CipherSuites: []string{suite.Name}, MinVersion: limits[0], MaxVersion: limits[1]}
			works := func(family string, version uint16) bool {
				return shakes(&tls.Config{
					Certificates: []tls.Certificate{{Certificate: [][]byte{pairs[family].Cert.Raw}, PrivateKey: pairs[family].Key}},
					CipherSuites: []uint16{suite.ID}, MinVersion: versions[limits[0]], MaxVersion: versions[limits[1]], SessionTicketsDisabled: true,
				}, version)
			}
			for old, next := range map[string]string{"rsa": "ecdsa", "ecdsa": "rsa"} {
				keeps := works(next, tls.VersionTLS12) || works(next, tls.VersionTLS13) && !works(old, tls.VersionTLS12)
				err := rules.CheckKey(options, pairs[old].Cert, pki.KeySpec{Type: next})
				assert.Equal(t, keeps, err == nil, "%s to %s under %v: %v", old, next, options, err)
			}
		}
	}
}

func shakes(server *tls.Config, version uint16) bool {
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		_ = tls.Server(far, server).Handshake()
		_ = far.Close()
	}()
	client := &tls.Config{MinVersion: version, MaxVersion: version, CipherSuites: server.CipherSuites, InsecureSkipVerify: true}
	return tls.Client(near, client).Handshake() == nil
}
