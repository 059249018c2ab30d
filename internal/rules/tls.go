package rules

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// CheckKey says why a server that has the old certificate, or none, would lose clients with a new key.
func CheckKey(options state.TLSOptions, old *x509.Certificate, key pki.KeySpec) error {
	// A suite of TLS 1.2 names the family of keys that it is for. Those of TLS 1.3 take any.
	serves := func(family string) bool {
		isFor := func(suite string) bool { return strings.Contains(suite, "_"+strings.ToUpper(family)+"_") }
		return options.MinVersion != "TLS1.3" && slices.ContainsFunc(options.CipherSuites, isFor)
	}
	switch {
	case len(options.CipherSuites) == 0 || serves(key.Type):
		return nil
	case options.MaxVersion == "TLS1.2":
		return fmt.Errorf("none of its cipher suites works with a key of the type %s", key.Type)
	case old != nil && serves(old.PublicKeyAlgorithm.String()):
		return fmt.Errorf("none of its cipher suites works with a key of the type %s in TLS1.2", key.Type)
	default:
		return nil
	}
}
