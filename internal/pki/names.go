package pki

import (
	"crypto/x509"
	"fmt"
	"net/netip"
	"slices"
	"strings"
)

// Names is a set of subject alternative names in normal form: IP addresses as
// netip prints them, DNS names in lower case, in the order first seen.
type Names []string

// ParseNames normalises addresses and host names as people write them. The
// wildcard address is left out: a server listens on it, nobody connects to it.
func ParseNames(texts ...string) (Names, error) {
	var names Names
	for _, text := range texts {
		name := strings.ToLower(strings.TrimSpace(text))
		address, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(name, "["), "]"))
		switch address = address.Unmap().WithZone(""); {
		case name == "" || address.IsUnspecified():
		case err == nil:
			names = append(names, address.String())
		case isDNSName(strings.TrimSuffix(name, ".")):
			names = append(names, strings.TrimSuffix(name, "."))
		default:
			return nil, fmt.Errorf("%q is neither an IP address nor a DNS name", text)
		}
	}
	return Names{}.With(names), nil
}

// isDNSName allows underscores, as Go's verifier does, and refuses a mistyped address such as 10.0.0.256.
func isDNSName(name string) bool {
	labels := strings.Split(strings.TrimPrefix(name, "*."), ".")
	for _, label := range labels {
		if label == "" || label[0] == '-' || strings.Trim(label, "abcdefghijklmnopqrstuvwxyz0123456789-_") != "" {
			return false
		}
	}
	return len(name) <= 253 && (len(labels) == 1 || strings.Trim(name, "0123456789.") != "")
}

// IsAddress reports whether a normalised name is an IP address.
func IsAddress(name string) bool {
	_, err := netip.ParseAddr(name)
	return err == nil
}

// NamesOf lists the names that a TLS client would match in cert.
func NamesOf(cert *x509.Certificate) Names {
	if cert == nil {
		return nil
	}
	var names Names
	for _, text := range cert.DNSNames {
		// An address written as a DNS name matches nothing.
		if parsed, err := ParseNames(text); err == nil && len(parsed) == 1 && !IsAddress(parsed[0]) {
			names = append(names, parsed[0])
		}
	}
	for _, ip := range cert.IPAddresses {
		if parsed, err := ParseNames(ip.String()); err == nil {
			names = append(names, parsed...)
		}
	}
	return Names{}.With(names)
}

// With is the union.
func (n Names) With(others ...Names) Names {
	var union Names
	seen := map[string]bool{}
	for _, name := range slices.Concat(append([]Names{n}, others...)...) {
		if !seen[name] {
			seen[name], union = true, append(union, name)
		}
	}
	return union
}

// Without is the difference.
func (n Names) Without(others Names) Names {
	return slices.DeleteFunc(slices.Clone(n), func(name string) bool { return slices.Contains(others, name) })
}

func (n Names) String() string { return strings.Join(n, ", ") }
