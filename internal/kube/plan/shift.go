package plan

import (
	"crypto/x509"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// shift is how a rotation bears on one CA's leaves. Its zero value is no rotation.
type shift struct {
	// other is the rotation's CA that does not sign. A leaf of that one gets a new key when it is reissued.
	other *x509.Certificate
	// files are where the Holder keeps the CA that signs.
	files CA
	// moves has every leaf from another CA reissued now, and a kubelet's self-signed one from before began.
	moves bool
	began time.Time
	// cross has the cross-signed certificates, of which servers and logins each get a part.
	cross           pki.Certs
	servers, logins chain
	// embed, if set, is what a kubeconfig must trust of the cluster's. sparesPrograms leaves out those that would cost a restart.
	embed          pki.Certs
	sparesPrograms bool
}

// chain follows a new leaf.
type chain struct {
	certs pki.Certs
	holds strictness
}

// strictness says when a leaf that is otherwise sound is reissued for its chain. Its zero value is never.
type strictness int

const (
	// inAPIServers restores it where kubeadm, which writes no chain, has made an API server's certificate anew.
	inAPIServers strictness = iota + 1
	exactly
	// exactlyButInKubelets spares them a restart. The cross-signed CA lets nobody in, and goes with their next certificate.
	exactlyButInKubelets
)

func (s shift) chainFor(kind Kind) chain {
	if slices.Contains(kind.Usages, x509.ExtKeyUsageServerAuth) {
		return s.servers
	}
	return s.logins
}

// leftBehind reports a leaf whose key a rotation has yet to replace.
func (c *hostCheck) leftBehind(ca CA, leaf *x509.Certificate) bool {
	if ca == ThrowawayCA {
		return leaf != nil && leaf.NotBefore.Before(c.authorities[ClusterCA].shift.began.Add(-pki.Backdate))
	}
	authority := c.authorities[ca]
	return (authority.shift.other != nil || authority.shift.moves) && (leaf == nil || !pki.SignedBy(leaf, authority.Cert))
}

// rotationReasons are those to reissue a pair that is in order by itself.
func (c *hostCheck) rotationReasons(kind Kind, ca CA, pair state.Pair) []finding.Finding {
	shift := c.authorities[kind.CA].shift
	chain, held := shift.chainFor(kind), rules.Filter(pair.Cert.Certs, shift.cross.Has)
	// A leaf of the other CA needs only what an earlier rotation has left of the chain.
	needs := func(cross *x509.Certificate) bool {
		return !c.leftBehind(ca, pair.Leaf()) || !pki.SameCA(cross, c.authorities[kind.CA].Cert)
	}
	switch leaf := pair.Leaf(); {
	case leaf == nil:
		return nil
	case shift.moves && c.leftBehind(ca, leaf):
		return finding.One(finding.Rotated, pair.Cert.Path, "its key and its CA are being replaced")
	case ca == ThrowawayCA, sameCerts(held, chain.certs):
		return nil
	case chain.holds == exactly, chain.holds == exactlyButInKubelets && kind.Component != Kubelet:
		return finding.One(finding.Rotated, pair.Cert.Path, "the cross-signed CA in its chain changes")
	case chain.holds == inAPIServers && kind.Component == APIServer && kind.Verifier == "" &&
		len(held) < len(rules.Filter(chain.certs, needs)):
		return finding.One(finding.CrossMissing, pair.Cert.Path, "it lacks the cross-signed CA, without which older pods do not trust it")
	default:
		return nil
	}
}

// shifted fits an issue to the rotation.
func (c *hostCheck) shifted(issue Issue, kind Kind, pair state.Pair) Issue {
	if c.leftBehind(issue.CA, pair.Leaf()) {
		issue.Keep = ""
	}
	if shift := c.authorities[issue.CA].shift; issue.CA != ThrowawayCA {
		// The cross-signed CA comes before an intermediate of the same name, since OpenSSL tries only the first.
		issue.Chain, issue.SignedWith = slices.Concat(shift.chainFor(kind).certs, slices.DeleteFunc(issue.Chain, shift.cross.Has)), shift.files
	}
	return issue
}

// checkRotatingServing moves a serving certificate that the kubelet asked the cluster for. It would ask again only in months.
func (c *hostCheck) checkRotatingServing() {
	file, kind := c.host.Kubelet.RotatingServing, KindNamed(KubeletCert)
	if file != nil && c.authorities[ClusterCA].Outside {
		c.Warnings = append(c.Warnings, finding.New(finding.BadInventory, file.Path,
			"the kubelet asks the cluster for it, which cannot sign; set kubelet_rotate_server_certificates to false, and run cluster.yml"))
	}
	if issuers, trusted := c.issuers(ClusterCA); file == nil || !trusted || file.Certs.Issuer(issuers) == nil {
		return
	}
	serving, identity := state.Credential{Pair: state.Pair{Cert: *file}}, c.nodeIdentity(kind)
	identity.Names = c.servingNames(serving).With(c.want.KubeletNames)
	// The cluster has approved these for this node. Without one, such as a cloud's address, the kubelet would ask the old CA again.
	if leaf := serving.Leaf(); leaf.Subject.CommonName == identity.CommonName && pki.ValidAt(leaf, c.now) {
		identity.Names = identity.Names.With(pki.NamesOf(leaf))
	}
	change := Change{Name: kind.Name, Path: file.Path}
	if c.foreign(kind, serving) == "" {
		c.order(&change, ClusterCA, identity, serving.Pair, nil)
	}
	if change.Issue != nil {
		c.Changes = append(c.Changes, change)
	}
}

// checkRetired fails the run for a host that is back from before a rotation.
func (c *hostCheck) checkRetired() {
	ledger := c.want.retired
	for _, ca := range CAs {
		if file := c.host.Authorities[ca].Cert; slices.ContainsFunc(file.Certs, ledger.Retires) {
			fault := finding.New(finding.CARetired, file.Path, "it holds a CA that a rotation has retired")
			c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.CARetired})
		}
	}
	for _, n := range rules.Filter(c.host.Named, Named.IsElsewhere) {
		held := c.host.material(n.Holds)
		if !c.host.IsEtcdsOwn(n) && (slices.ContainsFunc(held.Certs, ledger.Retires) ||
			slices.ContainsFunc(held.tokenKeys(), ledger.RetiresKey)) {
			fault := finding.New(finding.CARetired, n.Path, "%s names it, and it holds what a rotation has retired", n)
			c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.CARetired})
		}
	}
	if slices.ContainsFunc(c.host.material(AccountPublicFile).Public, ledger.RetiresKey) {
		fault := finding.New(finding.CARetired, AccountPublicFile, "it holds a key that a rotation has retired")
		c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.CARetired})
	}
}
