package kubepki

import (
	"crypto/x509"
	"slices"

	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// Roots are the CAs under which this host must be able to verify what was signed for the issue.
func (h Host) Roots(issue Issue, certs pki.Certs) pki.Certs {
	if issue.CA == ThrowawayCA {
		return certs[min(1, len(certs)):]
	}
	return h.Authorities[issue.CA].Cert.Certs
}

// Shows reports whether a host that was observed again has the change. certs is what was delivered for it.
func (h Host) Shows(change Change, certs pki.Certs) bool {
	switch credential := h.Credentials[change.Name]; {
	case change.Name == TemporaryName:
		return !slices.Contains(h.Temporary, change.Path)
	case change.Name == RootConfigName:
		return !slices.ContainsFunc(change.Contexts, h.lacksRepair)
	case change.Name == PluginCopyName:
		return slices.ContainsFunc(h.PluginCopies, func(copied state.Pair) bool {
			return copied.Cert.Path == change.Path && copied.Holds(h.Credentials[EtcdClientCert].Cert.Certs)
		})
	case change.SetCA && (credential.Config == nil || !h.isClusterCAFile(credential.Config.CA)):
		return false
	case change.Issue != nil:
		return credential.Holds(certs)
	case change.UseCurrent:
		return credential.Holds(h.Kubelet.Current.Cert.Certs)
	default:
		return !credential.Interrupted() && plan.CheckMode(credential.Key.File, true) == nil
	}
}

func (h Host) lacksRepair(repair ContextRepair) bool {
	if h.RootConfig == nil || repair.Index >= len(h.RootConfig.Contexts) {
		return true
	}
	context := h.RootConfig.Contexts[repair.Index]
	return repair.SetCA && !h.isClusterCAFile(context.CA) ||
		repair.CopyOf != "" && !context.Client.Has(h.Credentials[repair.CopyOf].Leaf())
}

func (h Host) isClusterCAFile(certs pki.Certs) bool {
	return slices.EqualFunc(certs, h.Authorities[ClusterCA].Cert.Certs, (*x509.Certificate).Equal)
}
