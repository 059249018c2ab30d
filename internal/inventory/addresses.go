package inventory

import (
	"cmp"
	"fmt"

	"clustercerts/internal/pki"
)

// Addresses are the variables from which Kubespray derives a host's addresses.
type Addresses struct {
	IP        string `json:"ip"`
	AccessIP  string `json:"access_ip"`
	IP6       string `json:"ip6"`
	AccessIP6 string `json:"access_ip6"`
	IPv4Stack bool   `json:"ipv4_stack"`
	IPv6Stack bool   `json:"ipv6_stack"`
	// Facts, where they have been gathered, are what Kubespray itself would use.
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

// Names is pki.ParseNames with an error that names the variable.
func Names(variable string, values ...string) (pki.Names, error) {
	names, err := pki.ParseNames(values...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", variable, err)
	}
	return names, nil
}
