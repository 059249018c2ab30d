package kuberound_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
	kubeplan "clustercerts/internal/kube/plan"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
	"clustercerts/modules/kuberound"
)

// controller is far from this machine's time, which is that of the host that runs the plan.
var controller = time.Date(2040, 1, 1, 0, 0, 0, 0, time.UTC)

// survey is that of a control plane which has lost apiserver.crt.
func survey(t *testing.T, name string, ca pki.CA, skew time.Duration, extraName string) any {
	pair := state.Pair{Cert: state.CertFile{Certs: pki.Certs{ca.Cert}}, Key: state.KeyFile{ID: pki.KeyIDOf(ca.Cert.PublicKey)}}
	packed, err := ansible.Pack(map[string]any{
		"Received": controller.Unix(),
		"Inventory": map[string]any{
			"inventory_hostname": name, "group_names": "kube_control_plane", "dns_domain": "cluster.local",
			"supplementary_addresses_in_ssl_keys": extraName,
		},
		"Report": ansible.Pack(kubeplan.Host{
			Now: controller.Add(skew), Authorities: map[kubeplan.CA]state.Pair{kubeplan.ClusterCA: pair},
			Credentials: map[string]state.Credential{kubeplan.APIServerCert: {}},
		}),
	}).MarshalText()
	require.NoError(t, err)
	return string(packed)
}

func TestTwoSignersAreRefusedInCheckModeToo(t *testing.T) {
	ca, err := pki.NewCA("kubernetes", pki.KeySpec{Type: "ecdsa"}, time.Hour, controller)
	require.NoError(t, err)
	args := mt.Args{"surveys": []any{survey(t, "cp1", ca, 0, "")}, "has_sign_command": true, "has_sign_dir": true}

	reply := mt.Run(kuberound.Module, args.With(mt.Check)).Refused(t, "bad_inventory")
	require.Contains(t, reply.Msg, "both kube_certs_sign_command and kube_certs_sign_dir")
}

func TestThePlanIsDatedByTheClusterAndDoesWhatItCan(t *testing.T) {
	ca, err := pki.NewCA("kubernetes", pki.KeySpec{Type: "ecdsa"}, time.Hour, controller)
	require.NoError(t, err)
	args := mt.Args{"surveys": []any{survey(t, "cp1", ca, 24*time.Hour, ""), survey(t, "cp2", ca, 0, "not a name")}}

	reply := mt.Run(kuberound.Module, args).OK(t)
	var plan kuberound.Result
	require.NoError(t, json.Unmarshal([]byte(reply.Raw), &plan))
	require.Contains(t, plan.Undone, "cp2: supplementary_addresses_in_ssl_keys")
	require.WithinDuration(t, controller, plan.Batches["cp1"].Value.Now, 0)
	require.WithinDuration(t, controller, plan.Work["cp1"].Value.Kube.Now, 0)
	require.Regexp(t, `cp1: its clock .*clock_skew`, reply.Warned())
}
