package etcdround_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	mt "clustercerts/internal/moduletest"
)

// test/playbooks/test_inventories.py has the values that Ansible has a hand in.
func TestABadValueIsNamedAndNothingIsWritten(t *testing.T) {
	for message, vars := range map[string]mt.Args{
		`etcd_cert_alt_ips: "10.0.0.256" is neither`: {"etcd_cert_alt_ips": []string{"10.0.0.256"}},
		`kube_network_plugin: "Cilium" is no value`:  {"kube_network_plugin": "Cilium"},
		"did you mean drift?":                        {"etcd_certs_restart": "drfit"},
		"certificates_key_size":                      {"certificates_key_size": "large"},
	} {
		t.Run(message, func(t *testing.T) {
			f := newFleet(t, groups{"etcd": {"e1"}, "kube_node": {"w1"}})
			f.vars = vars
			result := f.untouchedBy(nil)
			assert.True(t, result.Failed)
			assert.Contains(t, result.Msg, message)
		})
	}
}
