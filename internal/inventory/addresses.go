package inventory

import (
	"cmp"
	"fmt"
	"regexp"

	"clustercerts/internal/pki"
)

// Addresses are the variables from which Kubespray derives a host's addresses.
type Addresses struct {
	IP        string `json:"ip" off:""`
	AccessIP  string `json:"access_ip" off:""`
	IP6       string `json:"ip6" off:""`
	AccessIP6 string `json:"access_ip6" off:""`
	IPv4Stack bool   `json:"ipv4_stack"`
	IPv6Stack bool   `json:"ipv6_stack"`
	// The action plugin passes facts only for a host that did not answer: a cached one may be stale, or another cluster's.
	Fact4 map[string]any `json:"ansible_default_ipv4"`
	Fact6 map[string]any `json:"ansible_default_ipv6"`
}

// DefaultAddresses are the source addresses of a host's default routes, which
// Ansible calls ansible_default_ipv4 and ansible_default_ipv6.
type DefaultAddresses struct {
	V4, V6 string `json:",omitempty"`
}

// Stacks returns the host's addresses on its main IP stack, the access address
// first, and those on the second stack of a dual-stack cluster.
func (a Addresses) Stacks(defaults DefaultAddresses) (main, second pki.Names, err error) {
	fact4, _ := a.Fact4["address"].(string)
	fact6, _ := a.Fact6["address"].(string)
	v4, err := Names("access_ip or ip", a.AccessIP, cmp.Or(a.IP, fact4, defaults.V4))
	if err != nil {
		return nil, nil, err
	}
	v6, err := Names("access_ip6 or ip6", a.AccessIP6, cmp.Or(a.IP6, fact6, defaults.V6))
	switch {
	case !a.IPv6Stack:
		return v4, nil, nil
	case a.IPv4Stack:
		return v4, v6, err
	default:
		return v6, nil, err
	}
}

// These would pass for DNS names. YAML makes a number of an unquoted 2001:0:0:0:0:0:0:1.
var switchOrNumber = regexp.MustCompile(`^(?i:true|false|yes|no|on|off|none|null|\d+)$`)

// Names is pki.ParseNames for what people typed, with an error that names the variable.
func Names(variable string, values ...string) (pki.Names, error) {
	for _, value := range values {
		if switchOrNumber.MatchString(value) {
			return nil, fmt.Errorf("%s: %s is a switch or a number, not a name or an address; quote an IPv6 address", variable, value)
		}
	}
	names, err := pki.ParseNames(values...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return names, nil
}
