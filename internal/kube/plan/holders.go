package plan

import (
	"crypto/x509"
	"maps"
	"path"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Holder is an object in the API with a certificate from one of the cluster's CAs, or with one of those.
type Holder struct {
	// Resource is what kubectl calls its sort.
	Resource, Namespace, Name string `json:",omitempty"`
	// SignedBy issued certificates in it, of which the first Ends. Orphaned is set for one from a retired CA.
	SignedBy []pki.CAID `json:",omitempty"`
	Ends     time.Time  `json:",omitzero"`
	Orphaned bool       `json:",omitempty"`
	Trusts   []pki.CAID `json:",omitempty"`
}

func (h Holder) String() string { return path.Join(h.Namespace, h.Resource, h.Name) }

// Edit is the command that opens it.
func (h Holder) Edit() string {
	command := "kubectl edit " + finding.ShellWord(h.Resource+"/"+h.Name)
	if h.Namespace != "" {
		command += " -n " + finding.ShellWord(h.Namespace)
	}
	return command
}

// Holding is the holder with those of its certificates that concern the host's cluster. It is false where none does.
func (h Host) Holding(holder Holder, certs pki.Certs) (Holder, bool) {
	var cas pki.Certs
	for _, ca := range CAs {
		cas = append(cas, h.Editions(ca)...)
	}
	ledger := h.material(LedgerFile).Ledger
	for _, cert := range certs {
		switch issuer := (pki.Certs{cert}).Issuer(cas); {
		case cas.HasCA(cert) || ledger.Retires(cert):
			holder.Trusts = append(holder.Trusts, pki.CAIDOf(cert))
		case issuer == nil:
			holder.Orphaned = holder.Orphaned || ledger.RetiresIssuerOf(cert)
		default:
			if holder.SignedBy = append(holder.SignedBy, pki.CAIDOf(issuer)); holder.Ends.IsZero() || cert.NotAfter.Before(holder.Ends) {
				holder.Ends = cert.NotAfter
			}
		}
	}
	return holder, len(holder.SignedBy)+len(holder.Trusts) > 0 || holder.Orphaned
}

// holders are the objects that rely on a CA which the rotation gives up.
func (r rotation) holders() (all dependents) {
	for _, ca := range rules.Filter(r.rotated(), func(ca CA) bool { return len(r.moves[ca].from) > 0 }) {
		from, next, files := pki.CAIDOf(r.moves[ca].from.Leaf()), r.moves[ca].to.Leaf(), NextOf(ca)
		if r.back {
			files = ca
		}
		signer := KeyFile(files)
		if files == NextOf(ClusterCA) {
			signer += ", and put " + CrossFile + " after it"
		}
		for _, holder := range r.objects().Holders {
			switch {
			case slices.Contains(holder.SignedBy, from):
				all = append(all, byHand(holder.String(), "has a certificate from the old CA; sign another with "+signer, holder.Edit()))
			case slices.Contains(holder.Trusts, from) && (next == nil || !slices.Contains(holder.Trusts, pki.CAIDOf(next))):
				all = append(all, byHand(holder.String(), "trusts only the old CA; add "+CertFile(files), holder.Edit()))
			}
		}
	}
	var changed time.Time
	for _, certs := range r.objects().Typha {
		if changed = later(changed, certs.Leaf().NotBefore.Add(pki.Backdate)); r.leaves(ClusterCA, certs) {
			changed = r.now
		}
	}
	if len(r.moves[ClusterCA].from) > 0 {
		all = append(all, r.olderPods(func(w Workload) bool { return w.UsesTypha }, always(changed), "may use Typha's old certificates")...)
	}
	return all
}

// IsTyphas reports one of the two Secrets that Kubespray signs for Calico's Typha.
func IsTyphas(namespace, name string) bool {
	return namespace == "kube-system" && (name == "typha-server" || name == "typha-client")
}

// SaysOnly reports a certificate with that name and no other. Whoever may write a Secret gets its new key, so no more is reissued.
func SaysOnly(leaf *x509.Certificate, name string) bool {
	return leaf != nil && leaf.Subject.CommonName == name && len(leaf.Subject.Organization)+len(pki.NamesOf(leaf)) == 0
}

// checkTypha moves those two with a rotation, since Kubespray never signs them again.
func (c *hostCheck) checkTypha() {
	authority, objects := c.authorities[ClusterCA], c.host.Use.Objects
	if objects == nil || !authority.shift.moves || authority.shift.other == nil || c.want.breaks || c.obstacle(ClusterCA) != "" {
		return
	}
	for _, id := range slices.Sorted(maps.Keys(objects.Typha)) {
		old := objects.Typha[id].Leaf()
		if !pki.SignedBy(old, authority.shift.other) {
			continue
		}
		identity := pki.Identity{CommonName: old.Subject.CommonName, Usages: rules.Peer, Validity: max(c.want.Validity, old.NotAfter.Sub(c.now))}
		if authority.Outside {
			identity.Validity = c.want.Validity
		}
		issue := c.shifted(c.issue(ClusterCA, identity, state.Pair{}), Kind{Usages: identity.Usages}, state.Pair{})
		issue.Replaces = pki.Serial(old)
		c.Changes = append(c.Changes, Change{
			Does: RenewSecret, Path: id, Issue: &issue, Before: rules.DescribeCert(old), After: issue.Description,
			Reasons: finding.One(finding.Rotated, id, "its key and its CA are being replaced"),
		})
	}
}

// HolderNotice is how long before its end a holder's certificate is reported.
const HolderNotice = 30 * inventory.Day

// StaleHolders are those that the audit reports, each with its fault: no run renews them.
func (h Host) StaleHolders(now time.Time) (holders []Holder, faults []string) {
	if h.Use.Objects == nil {
		return nil, nil
	}
	all, ledger := slices.Clone(h.Use.Objects.Holders), h.material(LedgerFile).Ledger
	for _, id := range slices.Sorted(maps.Keys(h.Use.Objects.Typha)) {
		holder, isOurs := h.Holding(Holder{Resource: "secret", Namespace: path.Dir(id), Name: path.Base(id)}, h.Use.Objects.Typha[id][:1])
		if all = append(all, holder); !isOurs {
			holders, faults = append(holders, holder), append(faults, "it is not from the cluster's CA, which Felix and Typha verify it with")
		}
	}
	for _, holder := range all {
		switch isKept := func(ca pki.CAID) bool { return !ledger[ca].Retired }; {
		case holder.Orphaned:
			holders, faults = append(holders, holder), append(faults, "its certificate is from a CA that a rotation has retired")
		case len(holder.SignedBy) > 0 && holder.Ends.Before(now.Add(HolderNotice)):
			holders, faults = append(holders, holder), append(faults, "its certificate from the cluster's CA ends on "+pki.Date(holder.Ends))
		case len(holder.Trusts) > 0 && !slices.ContainsFunc(holder.Trusts, isKept):
			holders, faults = append(holders, holder), append(faults, "it trusts a CA that a rotation has retired, and not the new one")
		}
	}
	return holders, faults
}
