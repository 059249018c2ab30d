package pki

import (
	"crypto/x509"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// ForbiddenBy returns the names that the CA's name constraints do not allow in a leaf. The CA may be nil.
func (n Names) ForbiddenBy(ca *x509.Certificate) Names {
	return slices.DeleteFunc(slices.Clone(n), func(name string) bool { return ca == nil || permits(ca, name) })
}

func permits(ca *x509.Certificate, name string) bool {
	if ip := net.ParseIP(name); ip != nil {
		return allowed(ca.PermittedIPRanges, ca.ExcludedIPRanges, func(network *net.IPNet) bool { return network.Contains(ip) })
	}
	return allowed(ca.PermittedDNSDomains, ca.ExcludedDNSDomains, func(domain string) bool {
		domain = strings.ToLower(domain)
		return domain == "" || name == domain || strings.HasSuffix(name, "."+strings.TrimPrefix(domain, "."))
	})
}

func allowed[Rule any](permitted, excluded []Rule, covers func(Rule) bool) bool {
	return (len(permitted) == 0 || slices.ContainsFunc(permitted, covers)) && !slices.ContainsFunc(excluded, covers)
}

// Vouches says why a TLS stack that trusts the CA would reject a leaf that it signed. Unlike
// x509's Verify it checks no signature, so it also judges a leaf that is only imagined.
func Vouches(ca, leaf *x509.Certificate, usage x509.ExtKeyUsage, now time.Time) error {
	for _, cert := range []*x509.Certificate{leaf, ca} {
		switch {
		case !ValidAt(cert, now):
			return &DateError{cert, now}
		case !Allows(cert, usage):
			return fmt.Errorf("%q does not allow %s", cert.Subject, usage)
		case len(cert.UnhandledCriticalExtensions) > 0:
			return fmt.Errorf("%q has the critical extension %s, which etcd and Kubernetes reject",
				cert.Subject, cert.UnhandledCriticalExtensions[0])
		}
	}
	if forbidden := NamesOf(leaf).ForbiddenBy(ca); len(forbidden) > 0 {
		return fmt.Errorf("the name constraints of %q forbid %s", ca.Subject, forbidden)
	}
	switch {
	case !CanSign(ca):
		return fmt.Errorf("%q is not allowed to sign certificates", ca.Subject)
	case WeaklySigned(leaf):
		return fmt.Errorf("%q is signed with %s", leaf.Subject, leaf.SignatureAlgorithm)
	default:
		return nil
	}
}

// DateError is a certificate that is not valid by one host's clock.
type DateError struct {
	Cert  *x509.Certificate
	Clock time.Time
}

func (e *DateError) Error() string {
	return fmt.Sprintf("%q is valid from %s to %s, and the clock says %s",
		e.Cert.Subject, Date(e.Cert.NotBefore), Date(e.Cert.NotAfter), Date(e.Clock))
}
