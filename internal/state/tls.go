package state

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Endpoint is a live port to try a certificate on.
type Endpoint struct {
	Host, Address string
	// Peer ports admit only members.
	Peer bool `json:",omitempty"`
}

// TLSOptions are a server's settings that decide which certificates it can serve, and which it admits.
type TLSOptions struct {
	AllowedCNs, AllowedNames []string `json:",omitempty"`
	CipherSuites             []string `json:",omitempty"`
	// MinVersion and MaxVersion are written like TLS1.2.
	MinVersion, MaxVersion string `json:",omitempty"`
}

// Restricted reports whether the server turns a certificate away for its name, which can look like an unknown CA.
func (o TLSOptions) Restricted() bool { return len(o.AllowedCNs)+len(o.AllowedNames) > 0 }

var ErrNotAdmitted = errors.New("it admits only")

// Admit says why the server would turn a verified certificate away.
func (o TLSOptions) Admit(cert *x509.Certificate) error {
	named := func(name string) bool { return cert.VerifyHostname(name) == nil }
	switch {
	case len(o.AllowedCNs) > 0 && !slices.Contains(o.AllowedCNs, cert.Subject.CommonName):
		return fmt.Errorf("%w the CN %s", ErrNotAdmitted, strings.Join(o.AllowedCNs, " or "))
	case len(o.AllowedNames) > 0 && !slices.ContainsFunc(o.AllowedNames, named):
		return fmt.Errorf("%w the name %s", ErrNotAdmitted, strings.Join(o.AllowedNames, " or "))
	default:
		return nil
	}
}
