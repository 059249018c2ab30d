package rules

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Party is one end of a mutual TLS connection.
type Party struct {
	Host string
	// What is a file or a port, for messages.
	What  string
	Leaf  pki.Certs
	Clock time.Time
	// Trusts are the CAs that it has loaded. With TrustsAll it verifies nobody.
	Trusts    pki.Certs
	TrustsAll bool
	Options   state.TLSOptions
}

func (p Party) String() string { return p.What + " on " + p.Host }

// errUntrusted is a fault that no setting explains: the files and the processes are out of step.
var errUntrusted = errors.New("does not trust its CA")

// Access judges connections. It remembers who signed what, since a fleet shows each certificate to many ports.
type Access struct {
	signed map[[2]*x509.Certificate]bool
	// editions interns the CAs, of which each host has its own copy.
	editions map[string]*x509.Certificate
}

// NewAccess returns an Access that has seen nothing.
func NewAccess() Access {
	return Access{signed: map[[2]*x509.Certificate]bool{}, editions: map[string]*x509.Certificate{}}
}

// Connects says why the client could not open a new connection to the server.
func (a Access) Connects(client, server Party) error {
	if err := a.Accepts(server, client, x509.ExtKeyUsageClientAuth); err != nil {
		return err
	}
	return a.Accepts(client, server, x509.ExtKeyUsageServerAuth)
}

// Accepts says why the judge would reject the other's certificate.
func (a Access) Accepts(judge, other Party, usage x509.ExtKeyUsage) error {
	if len(other.Leaf) == 0 {
		return fmt.Errorf("%s has no certificate that fits its key", other)
	}
	if judge.TrustsAll {
		return nil
	}
	err := a.verify(judge, other.Leaf, usage)
	if err == nil {
		err = judge.Options.Admit(other.Leaf[0])
	}
	if err != nil {
		return &rejection{judge: judge, other: other, cause: err}
	}
	return nil
}

// verify follows the chain up to a CA that the judge trusts. Every CA on the way must vouch for the leaf.
func (a Access) verify(judge Party, chain pki.Certs, usage x509.ExtKeyUsage) error {
	err := errUntrusted
	for i := range chain {
		for _, ca := range judge.Trusts {
			if err != nil && a.issued(ca, chain[i]) {
				err = pki.Vouches(ca, chain[0], usage, judge.Clock)
			}
		}
		if err == nil || i+1 == len(chain) || !a.issued(chain[i+1], chain[i]) {
			break
		}
		if broken := pki.Vouches(chain[i+1], chain[0], usage, judge.Clock); broken != nil {
			return broken
		}
	}
	return err
}

func (a Access) issued(ca, cert *x509.Certificate) bool {
	if a.editions[string(ca.Raw)] == nil {
		a.editions[string(ca.Raw)] = ca
	}
	key := [2]*x509.Certificate{a.editions[string(ca.Raw)], cert}
	if _, known := a.signed[key]; !known {
		a.signed[key] = pki.SignedBy(cert, ca)
	}
	return a.signed[key]
}

// IssuedByAny reports whether the chain leads to one of the CAs, whatever its dates.
func (a Access) IssuedByAny(cas, chain pki.Certs) bool {
	return len(chain) > 0 && (slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return a.issued(ca, chain[0]) }) ||
		len(chain) > 1 && a.issued(chain[1], chain[0]) && a.IssuedByAny(cas, chain[1:]))
}

type rejection struct {
	judge, other Party
	cause        error
}

func (r *rejection) Error() string {
	if errors.Is(r.cause, errUntrusted) {
		return fmt.Sprintf("%s would reject %s, whose CA it has not loaded", r.judge, r.other)
	}
	return fmt.Sprintf("%s would reject %s: %v", r.judge, r.other, r.cause)
}

// Remedy is what the operator can correct so that the connection works, or "" where only a playbook can.
func Remedy(err error, now time.Time) string {
	r, isRejection := errors.AsType[*rejection](err)
	if !isRejection || errors.Is(r.cause, errUntrusted) {
		return ""
	}
	if date, isDate := errors.AsType[*pki.DateError](r.cause); isDate && !pki.ValidAt(date.Cert, now) {
		return ""
	} else if isDate {
		return "set the clock of " + r.judge.Host
	}
	if errors.Is(r.cause, state.ErrNotAdmitted) {
		return "allow that certificate in the settings of " + r.judge.String()
	}
	return "use a CA that allows this certificate"
}
