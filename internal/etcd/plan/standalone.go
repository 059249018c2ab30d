package plan

import (
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Standalone is what a task asks for when it has no order from the plan, and knows nothing but its own host.
type Standalone struct {
	Kinds                 []Kind
	Names                 pki.Names
	Validity, RenewBefore time.Duration
	// Local is the etcd that uses the directory, if one runs.
	Local state.EtcdProcess
	// Offered is the CA that came with a delivery, for a host that has no ca.pem.
	Offered pki.Certs
}

// Want completes the places with the leaves. It also returns the CA with which the host can sign for itself, or nil:
// one whose key is here, and first the one that signed the member's certificate.
func (s Standalone) Want(want Wanted, dir Dir) (Wanted, *x509.Certificate) {
	bundle := dir.CA.Cert.Certs
	held := rules.Filter(bundle, dir.HoldsKey)
	signer := cmp.Or(dir.Leaves[MemberCert].Cert.Certs.Issuer(held), held.Leaf())
	switch {
	case len(s.Offered) > 0 && len(bundle) == 0:
		want.Issuers, want.Trust = s.Offered, s.Offered
	case signer != nil:
		want.Issuers = slices.Concat(pki.Certs{signer}, held).Unique()
	default:
		want.Issuers = bundle
	}
	required := pki.Names{"localhost", "127.0.0.1"}.With(s.Names)
	offered := required.With(pki.Names{"::1"}, s.Local.Advertised, s.Local.Cluster.Hosts())
	want.Leaves = map[Kind]rules.Leaf{}
	for _, kind := range s.Kinds {
		leaf := rules.Leaf{Identity: Identity(kind, want.Host, offered, s.Validity), Exact: want.Force || want.Prune, RenewBefore: s.RenewBefore}
		if kind == MemberCert {
			leaf.Required = required
		}
		want.Leaves[kind] = succeeding(leaf, kind, dir.Leaves[kind].Cert.Certs, bundle, want.Issuers.Leaf())
	}
	return want, signer
}

// CheckSigner matters because a leaf is live the moment it is written.
func (s Standalone) CheckSigner(want Wanted, signer *x509.Certificate, changes []Change) error {
	switch {
	case signer == nil || !(Order{Changes: changes}).has(IssueLeaf):
	case want.Now.After(signer.NotAfter):
		return finding.Refuse(finding.CAExpired, "run recover_etcd.yml", "the CA expired on %s", pki.Date(signer.NotAfter))
	case s.Local.Rejects(signer):
		return finding.Refuse(finding.CAUntrusted, "run etcd_certs.yml, which looks at the whole cluster",
			"refusing to issue: the running etcd does not trust the CA whose key is in %s", want.path(CAKeyFile))
	}
	return nil
}

// UsualIdentity is for a signer that is told only a host, a kind and a member's names.
func UsualIdentity(kind Kind, host string, names pki.Names, validity time.Duration, ca *x509.Certificate) pki.Identity {
	identity := Identity(kind, host, loopback.With(names), validity)
	if kind != MemberCert {
		identity.Names = ClientPlaceholder(ca)
	}
	return identity
}
