package plan

import (
	"errors"

	"clustercerts/internal/finding"
)

// ErrOutOfService marks proof that an API server serves nobody. A probe that fails without it has shown nothing.
var ErrOutOfService = errors.New("it is out of service")

// APIServerGate is what is known just before an API server is restarted.
type APIServerGate struct {
	// Alone is set when the cluster has no other API server.
	Alone bool
	// Own is why this one is not ready, and Peers why none of the others is. Each is nil when one is.
	Own, Peers error
	// Lock is why the run does not hold the lock, without which the ready peer may be restarting too.
	Lock        error
	AllowOutage bool
}

const outageHint = "or accept a short outage with kube_certs_allow_outage=true (the module's allow_outage)"

// Decide lets an API server go while another is ready, or when it is proved to be out of service itself.
func (g APIServerGate) Decide() (warning string, err error) {
	switch {
	case g.Alone:
		return "this is the only API server, so the API is away while it restarts", nil
	case g.Peers == nil && g.Lock == nil, errors.Is(g.Own, ErrOutOfService):
		return "", nil
	case g.Peers == nil && g.AllowOutage:
		return "kube-apiserver is restarted without the lock in etcd, which cannot be had: " + g.Lock.Error(), nil
	case g.Peers == nil:
		return "", finding.Refuse(finding.LockUnavailable, "repair etcd, or this host's way to it, "+outageHint,
			"refusing to restart kube-apiserver: the lock in etcd cannot be had: %v", g.Lock)
	case g.AllowOutage:
		return "no other API server is ready, so the API is away while this one restarts", nil
	case g.Own != nil:
		return "", finding.Refuse(finding.NoReadyPeer, "repair what stops these probes, "+outageHint,
			"refusing to restart kube-apiserver: no other API server is seen to be ready, and this one may be in use\n"+
				"this one: %v\n%v", g.Own, g.Peers)
	default:
		return "", finding.Refuse(finding.NoReadyPeer, "bring another control plane back, "+outageHint,
			"refusing to restart kube-apiserver: no other API server is ready\n%v", g.Peers)
	}
}
