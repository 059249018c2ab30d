package inventory_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
)

type given = map[string]any

func readEtcd(t *testing.T, more given) (vars inventory.Etcd) {
	all := given{"inventory_hostname": "e1", "etcd_cert_dir": "/ssl", "certificates_key_size": 2048, "certificates_duration": 1}
	maps.Copy(all, more)
	require.NoError(t, ansible.Decode(all, &vars))
	return vars
}

func readKube(t *testing.T, more given) (vars inventory.Kube) {
	all := given{"inventory_hostname": "cp1", "kube_config_dir": "/k", "dns_domain": "cluster.local"}
	maps.Copy(all, more)
	require.NoError(t, ansible.Decode(all, &vars))
	return vars
}

func TestAnAddressThatIsSwitchedOffIsNotSet(t *testing.T) {
	usual, err := readKube(t, nil).APIServerNames()
	require.NoError(t, err)
	for _, off := range []any{false, "false", "No", "None"} {
		vars := readEtcd(t, given{"ip": off, "access_ip": off, "etcd_access_address": off})
		names, _, err := vars.MemberNames(inventory.DefaultAddresses{V4: "192.0.2.1"})
		require.NoError(t, err)
		assert.Equal(t, pki.Names{"e1", "192.0.2.1"}, names)

		names, err = readKube(t, given{"kube_vip_address": off, "supplementary_addresses_in_ssl_keys": off}).APIServerNames()
		require.NoError(t, err)
		assert.Equal(t, usual, names)
	}
}

func TestASwitchOrANumberIsNoName(t *testing.T) {
	// The number is what YAML makes of an unquoted 2001:0:0:0:0:0:0:1.
	for _, value := range []any{"true", "False", "yes", 5601519360000001} {
		_, err := readEtcd(t, given{"etcd_cert_alt_ips": []any{value}}).SharedNames()
		assert.ErrorContains(t, err, "not a name or an address", value)
	}
}

func TestChoicesInAnyLetterCase(t *testing.T) {
	vars := readEtcd(t, given{"etcd_certs_key_type": "ECDSA", "etcd_certs_restart": false})
	assert.Equal(t, []string{"ecdsa", "never"}, []string{vars.KeyType, vars.Restart})
	assert.Equal(t, pki.KeySpec{Type: "ecdsa", Bits: 384}, readKube(t, given{"kube_asymmetric_encryption_algorithm": "ecdsa-p384"}).KeySpec())
}

func TestTheOldFlagHandsEtcdToKubeadm(t *testing.T) {
	for _, enabled := range []bool{true, false} {
		settings := given{"etcd_kubeadm_enabled": enabled, "etcd_deployment_type": "host", "kube_network_plugin": "flannel"}
		assert.Equal(t, !enabled, readEtcd(t, settings).Managed())
		assert.Equal(t, enabled, readKube(t, settings).SharesEtcdClient())
	}
}

func TestManifestsAreWhereTheInventorySays(t *testing.T) {
	assert.Equal(t, "/k/manifests/etcd.yaml", readKube(t, nil).Paths().Manifest("etcd.yaml"))
	assert.Equal(t, "/pods/etcd.yaml", readKube(t, given{"kube_manifest_dir": "/pods/"}).Paths().Manifest("etcd.yaml"))
}
