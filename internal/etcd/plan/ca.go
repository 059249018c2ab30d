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

// Authority is the cluster's CA. Old and Next are set while a rotation is staged.
type Authority struct {
	Signer, Old, Next *x509.Certificate
	// Retiring is true once the rotation has begun to remove Old.
	Retiring bool
}

// ledger joins the members' ledgers, so one member that remembers is enough.
func (c Cluster) ledger() state.Ledger {
	var all state.Ledger
	for _, member := range c.Members() {
		all = all.Merged(member.Report.Dir.Ledger)
	}
	return all
}

// candidates are the CAs known to members, each in its best edition. Workers have no say.
func (c Cluster) candidates() pki.Certs {
	var all pki.Certs
	now := c.Now()
	for _, member := range c.Members() {
		dir := member.Report.Dir
		for _, ca := range slices.Concat(dir.CA.Cert.Certs, dir.Retiring.Certs, dir.Next.Cert.Certs) {
			index := slices.IndexFunc(all, func(other *x509.Certificate) bool { return pki.SameCA(ca, other) })
			if index < 0 {
				all = append(all, ca)
			} else if betterEdition(ca, all[index], now) {
				all[index] = ca
			}
		}
	}
	return all
}

// betterEdition prefers a copy that works today, and then the one that lasts longer.
func betterEdition(a, b *x509.Certificate, now time.Time) bool {
	if a.Equal(b) {
		return false
	}
	works := func(ca *x509.Certificate) bool {
		return pki.ValidAt(ca, now) && pki.CanSign(ca) && pki.Allows(ca, x509.ExtKeyUsageClientAuth) && pki.Allows(ca, x509.ExtKeyUsageServerAuth)
	}
	if works(a) != works(b) {
		return works(a)
	}
	return a.NotAfter.After(b.NotAfter)
}

// current are the members whose ca.pem has a say: it exists, and is not from before a retirement.
func (c Cluster) current() []Host {
	ledger := c.ledger()
	return rules.Filter(c.Members(), func(h Host) bool { return len(h.bundle()) > 0 && !slices.ContainsFunc(h.bundle(), ledger.Retires) })
}

// everywhere reports whether each of the current members has the CA in ca.pem.
func (c Cluster) everywhere(ca *x509.Certificate) bool {
	return !slices.ContainsFunc(c.current(), func(h Host) bool { return !h.bundle().HasCA(ca) })
}

// mostly reports whether most of the members that have a ca.pem have the CA in it.
func (c Cluster) mostly(ca *x509.Certificate) bool {
	having := rules.Filter(c.Members(), func(h Host) bool { return len(h.bundle()) > 0 })
	return 2*len(rules.Filter(having, func(h Host) bool { return h.bundle().HasCA(ca) })) > len(having)
}

// signed counts the members whose leaf is from the CA.
func (c Cluster) signed(ca *x509.Certificate) int {
	return len(rules.Filter(c.Members(), func(h Host) bool { return h.memberLeaf().Issuer(pki.Certs{ca}) != nil }))
}

// hasLeaves does not count those of the retired CAs.
func (c Cluster) hasLeaves(retired pki.Certs) bool {
	return slices.ContainsFunc(c.Members(), func(h Host) bool { return len(h.memberLeaf()) > 0 && h.memberLeaf().Issuer(retired) == nil })
}

// FindCA returns the CA that signed the members' leaves. Its Signer is nil only for a truly new cluster.
func (c Cluster) FindCA() (Authority, error) {
	candidates, ledger := c.candidates(), c.ledger()
	if len(candidates) == 0 {
		return Authority{}, c.checkNew()
	}
	old, next, err := c.staged(candidates)
	if err != nil {
		return Authority{}, err
	}
	// Once a member's leaf is from the successor, every user of etcd is known to have trusted it.
	if next != nil && (ledger.Retires(old) || c.signed(next) > 0 && c.mostly(next)) {
		return Authority{Signer: next, Old: old, Next: next, Retiring: c.retiring(old, next)}, nil
	}
	hasLeaves := c.hasLeaves(rules.Filter(candidates, ledger.Retires))
	inUse := rules.Filter(candidates, func(ca *x509.Certificate) bool {
		return ca != next && ledger.Keeps(ca) && c.everywhere(ca) && (c.signed(ca) > 0 || !hasLeaves)
	})
	if len(inUse) > 1 {
		inUse = rules.Filter(inUse, c.canSign)
	}
	switch {
	case len(inUse) != 1:
		return Authority{}, c.disagreement()
	case next == nil:
		return Authority{Signer: inUse[0]}, nil
	default:
		return Authority{Signer: inUse[0], Old: inUse[0], Next: next}, nil
	}
}

// retiring reports whether a move between two CAs has come as far as removing the first.
func (c Cluster) retiring(from, to *x509.Certificate) bool {
	if from == nil || c.ledger().Retires(from) {
		return true
	}
	dropped := slices.ContainsFunc(c.Members(), func(h Host) bool { return h.bundle().HasCA(to) && !h.bundle().HasCA(from) })
	return dropped && c.signed(from) < max(1, c.signed(to))
}

// staged returns the rotation that the members have staged. One that a restored member brings back is over, and gives way.
func (c Cluster) staged(candidates pki.Certs) (old, next *x509.Certificate, err error) {
	ledger := c.ledger()
	staging := rules.Filter(c.Members(), func(h Host) bool { return h.stagedCA() != nil && ledger.Keeps(h.stagedCA()) })
	// A rotation is over once its old CA is retired, or its new CA is the one that a later rotation leaves.
	ends := func(h, witness Host) bool {
		leaving := witness.Report.Dir.Retiring.Certs.Leaf()
		if pki.SameCA(witness.stagedCA(), h.stagedCA()) {
			return ledger.Retires(leaving)
		}
		return pki.SameCA(leaving, h.stagedCA())
	}
	newer := rules.Filter(staging, func(h Host) bool {
		return !slices.ContainsFunc(staging, func(witness Host) bool { return ends(h, witness) })
	})
	if len(newer) > 0 {
		staging = newer
	}
	var olds, nexts pki.Certs
	for _, host := range staging {
		nexts = append(nexts, host.stagedCA())
		olds = append(olds, rules.Filter(host.Report.Dir.Retiring.Certs,
			func(ca *x509.Certificate) bool { return !pki.SameCA(ca, host.stagedCA()) })...)
	}
	olds, nexts = rules.Filter(candidates, olds.HasCA), rules.Filter(candidates, nexts.HasCA)
	if len(olds) > 1 || len(nexts) > 1 {
		return nil, nil, needsRecovery(finding.CADisagreed, "remove ca-next.pem, its key and ca-retiring.pem where they are wrong",
			"%s have staged different rotations", finding.Some(hostNames(staging)))
	}
	return olds.Leaf(), nexts.Leaf(), nil
}

func (h Host) stagedCA() *x509.Certificate { return h.Report.Dir.Next.Cert.Certs.Leaf() }

// cas lists the cluster's own CAs, the signer first.
func (a Authority) cas() pki.Certs {
	return rules.Filter(pki.Certs{a.Signer, a.Old, a.Next}, func(ca *x509.Certificate) bool { return ca != nil }).Unique()
}
