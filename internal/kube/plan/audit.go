package plan

import (
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/state"
)

// CheckWorker judges a worker apart from the plan, so that its faults stay its own.
// Where no control plane answered, its own CAs stand in, and one is assumed to have their keys.
func (p Plan) CheckWorker(node Node, now time.Time) (Verdict, error) {
	want, err := node.wanted(p.fleet)
	if err != nil {
		return Verdict{}, err
	}
	authorities := p.Authorities
	if len(authorities) == 0 {
		authorities = ownAuthorities(*node.Observed)
		for name, authority := range authorities {
			if authority.Cert != nil {
				authority.Holder = "a control plane"
			}
			authorities[name] = authority
		}
	}
	return CheckHost(want, *node.Observed, authorities, now), nil
}

// CheckComponent is CheckProcess on the files as they are now. A verdict also predicts the restarts that its changes will cause.
func (h Host) CheckComponent(name string) (stale, doubts []finding.Finding) {
	stale, doubts = CheckProcess(name, h.Components[name], (&hostCheck{host: h}).filesReadAtStart(name), h.Now)
	// The survey does not ask kubeadm's etcd which CAs it trusts. kube_restart does.
	if ca := h.Authorities[EtcdCA].Cert; name == KubeadmEtcd && state.ChangedSince(ca.Modified, h.Components[name].Started) {
		doubts = append(doubts, finding.New(finding.DriftUnknown, ca.Path, "it changed after etcd started, which reads it only then"))
	}
	return stale, doubts
}

// Predicts reports a finding about a copy that equals its original, and will be stale only once that is renewed.
func (h Host) Predicts(fault finding.Finding) bool {
	switch fault.Code {
	case finding.PluginStale:
		return slices.ContainsFunc(h.PluginCopies, func(copied state.Pair) bool {
			return copied.Cert.Path == fault.Path && copied.Key.ID.Fits(copied.Leaf()) && h.Credentials[EtcdClientCert].Cert.Certs.Has(copied.Leaf())
		})
	case finding.StaleKubeconfig:
		originals := slices.Concat(h.Credentials[AdminConf].Cert.Certs, h.Credentials[SuperAdminConf].Cert.Certs)
		isCopy := func(context state.SharedContext) bool {
			return len(context.Client) > 0 && originals.Has(context.Client.Leaf())
		}
		return slices.ContainsFunc(h.Kubeconfigs, func(file state.SharedKubeconfig) bool {
			return file.Path == fault.Path && slices.ContainsFunc(file.Contexts, isCopy)
		})
	default:
		return false
	}
}
