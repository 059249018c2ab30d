package policy

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/pki"
)

// TLSOptions are a server's settings that decide which certificates it can serve, and which it admits.
type TLSOptions struct {
	AllowedCNs, AllowedNames []string `json:",omitempty"`
	CipherSuites             []string `json:",omitempty"`
	// MinVersion and MaxVersion are written like TLS1.2.
	MinVersion, MaxVersion string `json:",omitempty"`
}

// Restricted reports whether the server turns a certificate away for its name, which can look like an unknown CA.
func (o TLSOptions) Restricted() bool { return len(o.AllowedCNs)+len(o.AllowedNames) > 0 }

var errNotAdmitted = errors.New("it admits only")

// admit says why the server would turn a verified certificate away.
func (o TLSOptions) admit(cert *x509.Certificate) error {
	named := func(name string) bool { return cert.VerifyHostname(name) == nil }
	switch {
	case len(o.AllowedCNs) > 0 && !slices.Contains(o.AllowedCNs, cert.Subject.CommonName):
		return fmt.Errorf("%w the CN %s", errNotAdmitted, strings.Join(o.AllowedCNs, " or "))
	case len(o.AllowedNames) > 0 && !slices.ContainsFunc(o.AllowedNames, named):
		return fmt.Errorf("%w the name %s", errNotAdmitted, strings.Join(o.AllowedNames, " or "))
	default:
		return nil
	}
}

// Handshaker returns the TLS versions in which a server with these options could serve a key of this kind.
type Handshaker func(TLSOptions, pki.KeySpec) ([]string, error)

// checkKey says why a server that has the old certificate, or none, would lose clients with a new key.
func (shake Handshaker) checkKey(options TLSOptions, old *x509.Certificate, key pki.KeySpec) error {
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
