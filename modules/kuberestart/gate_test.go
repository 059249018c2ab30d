package kuberestart_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	kubeplan "clustercerts/internal/kube/plan"
	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
)

func TestAnAPIServerGoesOnlyWithAReadyPeerOrWithProofThatItServesNobody(t *testing.T) {
	const ready, failing = http.StatusOK, http.StatusInternalServerError
	own, peer := newControlPlanes(t)
	task := own.stale(peer)
	for name, test := range map[string]struct {
		own, peer int
		options   mt.Args
		refusal   string
	}{
		"a peer is ready":                 {ready, ready, nil, ""},
		"neither is ready":                {failing, failing, nil, ""},
		"the last one":                    {ready, failing, nil, "no_ready_peer"},
		"the last one, in a recovery":     {ready, failing, mt.Args{"recover": true}, "no_ready_peer"},
		"the last one, with consent":      {ready, failing, mt.Args{"allow_outage": true}, ""},
		"neither is ready, in a recovery": {failing, failing, mt.Args{"recover": true}, ""},
		"both turn the probe away":        {http.StatusUnauthorized, http.StatusUnauthorized, nil, "no_ready_peer"},
		"the last one is busy":            {http.StatusTooManyRequests, failing, nil, "no_ready_peer"},
	} {
		own.answers(test.own)
		peer.answers(test.peer)
		reply := restart(task, test.options, mt.Check)
		require.Equal(t, test.refusal, reply.Refusal, name)
		require.Equal(t, test.refusal == "", reply.State == "restarted", name)
	}
}

func TestAProbeThatCannotWorkRestartsNothing(t *testing.T) {
	own, peer := newControlPlanes(t)
	task, pid := own.stale(peer).With(mt.Args{"timeout": "1s"}), own.pid(kubeplan.APIServer)

	restart(task, mt.Args{"kube_cert_dir": own.dir + "/pki"}).Refused(t, "cannot_probe")

	own.write("ssl/ca.crt", pki.Certs{newCA(t).Cert}.PEM())
	require.Contains(t, restart(task).Refused(t, "no_ready_peer").Msg, "unknown authority")
	require.Equal(t, pid, own.pid(kubeplan.APIServer))
}

func TestAServerThatWorksIsNotRestartedIntoABrokenFile(t *testing.T) {
	own, peer := newControlPlanes(t)
	task, pid := own.stale(peer).With(mt.Args{"allow_outage": true}), own.pid(kubeplan.APIServer)
	own.write("ssl/apiserver.pem", pki.Certs{newCA(t).Cert}.PEM())

	for _, mode := range []mt.Args{nil, mt.Check} {
		require.Contains(t, restart(task, mode).Refused(t, "would_not_start").Msg, "apiserver.pem")
	}
	require.Equal(t, pid, own.pid(kubeplan.APIServer))
}
