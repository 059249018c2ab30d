package plan

import (
	"slices"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Roots are the CAs under which this host must be able to verify what was signed for the issue.
func (h Host) Roots(issue Issue, certs pki.Certs) pki.Certs {
	if issue.CA == ThrowawayCA {
		return certs[min(1, len(certs)):]
	}
	if own := h.Authorities[issue.CA].Cert; own.Exists {
		return own.Certs
	}
	return issue.Issuers // A worker that has yet to join.
}

// Shows reports whether a host that was observed again has the change. certs is what was delivered for it.
func (h Host) Shows(change Change, certs pki.Certs) bool {
	switch credential := h.Credentials[change.Name]; {
	case change.Does == RemoveTemporary:
		return !slices.Contains(h.Temporary, change.Path)
	case change.Place != nil:
		material, exists := h.Material(change.Place.File)
		return exists != change.Place.Remove && (change.Place.Make != nil || material.Has(change.Place.Want))
	case change.Does == RepairContexts:
		return !slices.ContainsFunc(change.Contexts, func(repair ContextRepair) bool { return h.lacksRepair(change.Path, repair) })
	case change.Does == RelinkPlugin:
		return slices.ContainsFunc(h.PluginCopies, func(copied state.Pair) bool {
			return copied.Cert.Path == change.Path && copied.Holds(h.Credentials[EtcdClientCert].Cert.Certs)
		})
	case change.IsCopy():
		return true // The next round's survey tells.
	case change.Name == KubeletCert && h.Kubelet.RotatingServing != nil:
		return sameCerts(h.Kubelet.RotatingServing.Certs, certs)
	case change.CA != nil && (credential.Config == nil || !sameCerts(credential.Config.CA, change.CA)):
		return false
	case change.Issue != nil && change.Name == KubeletConf && credential.Config.Lost():
		return h.Kubelet.Current.Holds(certs)
	case change.Issue != nil:
		return credential.Holds(certs)
	case change.UseCurrent:
		return credential.Holds(h.Kubelet.Current.Cert.Certs)
	default:
		return !credential.Interrupted() && rules.CheckMode(credential.Key.File, true) == nil
	}
}

func (h Host) lacksRepair(path string, repair ContextRepair) bool {
	context := h.context(path, repair.Context)
	return context == nil || repair.CA != nil && !sameCerts(context.CA, repair.CA) ||
		repair.CopyOf != "" && !context.Client.Has(h.Credentials[repair.CopyOf].Leaf())
}

// context is an entry of Kubeconfigs, or nil.
func (h Host) context(path, name string) *state.SharedContext {
	for _, file := range h.Kubeconfigs {
		if i := slices.IndexFunc(file.Contexts, func(c state.SharedContext) bool { return c.Context == name }); i >= 0 && file.Path == path {
			return &file.Contexts[i]
		}
	}
	return nil
}
