package kubepki

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// CheckDelivery says why a host must not install what was signed for the change, or is nil. now is the cluster's time.
func (h Host) CheckDelivery(change Change, certs pki.Certs, now time.Time) error {
	if certs.Leaf() == nil {
		return fmt.Errorf("no certificate was signed for %s\nhint: see the warnings of the signing task", change.Path)
	}
	roots := h.Authorities[change.Issue.CA].Cert.Certs
	if change.Issue.CA == ThrowawayCA {
		roots = certs[1:]
	}
	if err := change.Issue.accept(certs, roots, now); err != nil {
		return finding.Refuse(finding.BadDelivery, "run again; if this repeats, see whether the CA allows these names and usages",
			"refusing to install the certificate that was signed for %s: %v", change.Path, err)
	}
	return nil
}

func (issue Issue) accept(certs, roots pki.Certs, now time.Time) error {
	leaf, want := certs.Leaf(), issue.Identity
	switch names := pki.NamesOf(leaf); {
	case leaf.Subject.CommonName != want.CommonName || !sameSet(leaf.Subject.Organization, want.Organization):
		return fmt.Errorf("it is for %q, not for %s in the groups %q", leaf.Subject, want.CommonName, want.Organization)
	case !sameSet(names, want.Names):
		return fmt.Errorf("it has the names %q, not %q", names, want.Names)
	case !sameSet(leaf.ExtKeyUsage, want.Usages):
		return fmt.Errorf("it has the usages %v, not %v", leaf.ExtKeyUsage, want.Usages)
	case leaf.IsCA:
		return errors.New("it is a CA")
	case leaf.NotAfter.Before(issue.Ends.Add(-pki.Backdate)):
		return fmt.Errorf("it ends on %s, not on %s", pki.Date(leaf.NotAfter), pki.Date(issue.Ends))
	case slices.ContainsFunc(issue.Chain, func(ca *x509.Certificate) bool { return !certs.Has(ca) }):
		return errors.New("it lacks a part of its chain")
	default:
		return plan.VerifyUsages(certs, roots, want.Usages, now)
	}
}

func sameSet[T cmp.Ordered](a, b []T) bool {
	return slices.Equal(slices.Compact(slices.Sorted(slices.Values(a))), slices.Compact(slices.Sorted(slices.Values(b))))
}

// CheckApplied judges a host that was observed again after the change. certs is what was delivered for it.
func (h Host) CheckApplied(change Change, certs pki.Certs) error {
	if h.shows(change, certs) {
		return nil
	}
	return fmt.Errorf("%s does not hold what was just written to it\nhint: stop whatever else writes there, then run again", change.Path)
}

func (h Host) shows(change Change, certs pki.Certs) bool {
	switch credential := h.Credentials[change.Name]; {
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
