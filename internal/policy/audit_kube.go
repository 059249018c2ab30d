package policy

import (
	"slices"
	"time"
)

// CheckWorker judges a worker apart from the plan, so that its faults stay its own.
// Where no control plane answered, its own CAs stand in, and one is assumed to have their keys.
func (p KubePlan) CheckWorker(node KubeNode, now time.Time) (KubeVerdict, error) {
	want, err := node.wanted(p.fleet)
	if err != nil {
		return KubeVerdict{}, err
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
	return CheckKubeHost(want, *node.Observed, authorities, now), nil
}

// CheckComponent is CheckKubeProcess on the files as they are now. A verdict also predicts the restarts that its changes will cause.
func (h KubeHost) CheckComponent(name string) (stale, doubts []Finding) {
	stale, doubts = CheckKubeProcess(name, h.Components[name], (&kubeCheck{host: h}).filesReadAtStart(name), h.Now)
	// The survey does not ask kubeadm's etcd which CAs it trusts. kube_restart does.
	if ca := h.Authorities[KubeEtcdCA].Cert; name == KubeadmEtcd && ChangedSince(ca.Modified, h.Components[name].Started) {
		doubts = append(doubts, found(DriftUnknown, ca.Path, "it changed after etcd started, which reads it only then"))
	}
	return stale, doubts
}

// Predicts reports a finding about a copy that equals its original, and will be stale only once that is renewed.
func (h KubeHost) Predicts(finding Finding) bool {
	switch finding.Code {
	case PluginStale:
		return slices.ContainsFunc(h.PluginCopies, func(copied Pair) bool {
			return copied.Cert.Path == finding.Path && copied.Key.ID.Fits(copied.Leaf()) && h.Credentials[EtcdClientCert].Cert.Certs.Has(copied.Leaf())
		})
	case StaleKubeconfig:
		originals := slices.Concat(h.Credentials[AdminConf].Cert.Certs, h.Credentials[SuperAdminConf].Cert.Certs)
		return slices.ContainsFunc(h.RootConfig.Contexts, func(context RootContext) bool {
			return len(context.Client) > 0 && originals.Has(context.Client.Leaf())
		})
	default:
		return false
	}
}
