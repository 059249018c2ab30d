package rules

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Handshaker returns the TLS versions in which a server with these options could serve a key of this kind.
type Handshaker func(state.TLSOptions, pki.KeySpec) ([]string, error)

// CheckKey says why a server that has the old certificate, or none, would lose clients with a new key.
func (shake Handshaker) CheckKey(options state.TLSOptions, old *x509.Certificate, key pki.KeySpec) error {
	if len(options.CipherSuites) == 0 || shake == nil {
		return nil
	}
	after, err := shake(options, key)
	before := after
	if family, _, _ := strings.Cut(strings.ToLower(keyTypeOf(old)), "-"); err == nil && (family == "rsa" || family == "ecdsa") {
		before, err = shake(options, pki.KeySpec{Type: family})
	}
	lost := slices.DeleteFunc(slices.Clone(before), func(version string) bool { return slices.Contains(after, version) })
	switch {
	case err != nil:
		return err
	case len(after) == 0:
		return fmt.Errorf("none of its cipher suites works with a key of the type %s", key.Type)
	case len(lost) > 0:
		return fmt.Errorf("none of its cipher suites works with a key of the type %s in %s", key.Type, lost[0])
	default:
		return nil
	}
}

func keyTypeOf(cert *x509.Certificate) string {
	if cert == nil {
		return ""
	}
	return pki.KeyType(cert.PublicKey)
}
