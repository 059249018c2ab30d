package plan

import (
	"cmp"
	"crypto/x509"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// standing is how far a rotation has come, as the control planes' files tell it.
type standing struct {
	controlPlanes []Node
	// record is nil when no rotation is open.
	record *Rotation
	ledger state.Ledger
	// next has the successors that have been made, each with its issuers.
	next        map[CA]pki.Certs
	nextAccount pki.KeyID
	// cross is the newest CrossFile.
	cross pki.Certs
}

func readStanding(nodes []Node) standing {
	s := standing{controlPlanes: rules.Filter(nodes, Node.hasControlPlane)}
	for _, node := range s.controlPlanes {
		s.ledger = s.ledger.Merged(node.Observed.material(LedgerFile).Ledger)
		if record := node.Observed.material(RotationFile).Rotation; record != nil && (s.record == nil || record.Began.After(s.record.Began)) {
			s.record = record
		}
	}
	s.findSuccessors()
	for _, node := range s.controlPlanes {
		cross := node.Observed.material(CrossFile).Certs
		if pki.SameCA(cross.Leaf(), s.next[ClusterCA].Leaf()) {
			s.cross = cross
		} else if kept := slices.IndexFunc(cross, s.ledger.Keeps); s.cross == nil && kept >= 0 {
			s.cross = cross[kept:]
		}
	}
	return s
}

// findSuccessors asks only the hosts that have this rotation's record. Another's files are from an earlier one.
func (s *standing) findSuccessors() {
	s.next = map[CA]pki.Certs{}
	for _, node := range rules.Filter(s.controlPlanes, s.takesPart) {
		for ca := range s.record.CAs {
			if next := node.Observed.material(CertFile(NextOf(ca))).Certs; len(s.next[ca]) == 0 && len(next) > 0 {
				s.next[ca] = next
			}
		}
		if s.record.AccountKey != "" {
			s.nextAccount = cmp.Or(s.nextAccount, node.Observed.material(NextAccountFile).Key)
		}
	}
}

func (s standing) takesPart(node Node) bool {
	return s.record != nil && node.Observed.material(RotationFile).Has(Material{Rotation: s.record})
}

// retiring reports that the rotation is past its point of no return.
func (s standing) retiring() bool {
	return s.record != nil && s.retiresAny(s.record.CAs, s.record.AccountKey)
}

// HasRetired reports that this control plane's open rotation has given up one of its two sets of keys for good.
func (n Node) HasRetired() bool {
	s := readStanding([]Node{n})
	return s.retiring() || s.abandoned()
}

// abandoned is retiring for a rollback.
func (s standing) abandoned() bool { return !s.retiring() && s.retiresAny(s.next, s.nextAccount) }

func (s standing) retiresAny(cas map[CA]pki.Certs, account pki.KeyID) bool {
	return s.ledger.RetiresKey(account) || slices.ContainsFunc(CAs, func(ca CA) bool { return s.ledger.Retires(cas[ca].Leaf()) })
}

// move is one CA's way from one certificate to another. Each is followed by its issuers, and either may be absent.
type move struct{ from, to pki.Certs }

// moves are the open rotation's, turned round for a rollback.
func (s standing) moves(back bool) map[CA]move {
	moves := map[CA]move{}
	if s.record == nil {
		return moves
	}
	for ca, old := range s.record.CAs {
		switch next := s.next[ca]; {
		case back:
			moves[ca] = move{from: next, to: old}
		case s.retiring() && (len(next) == 0 || s.ledger.Retires(next.Leaf())):
			moves[ca] = move{from: old, to: s.inUse(ca)}
		default:
			moves[ca] = move{from: old, to: next}
		}
	}
	return moves
}

// inUse is the first control plane's CA that has not been retired, with its issuers.
func (s standing) inUse(ca CA) pki.Certs {
	for _, node := range s.controlPlanes {
		if pair := node.Observed.Authorities[ca]; len(pair.Cert.Certs) > 0 {
			if own := AuthorityOf(pair, "", node.Observed.Now); s.ledger.Keeps(own.Cert) {
				return rules.Lineage(own.Cert, own.Trusted, node.Observed.Now)
			}
		}
	}
	return nil
}

// signedAny reports whether a control plane has a leaf straight from the CA.
func (s standing) signedAny(ca *x509.Certificate) bool {
	return ca != nil && slices.ContainsFunc(s.controlPlanes, func(node Node) bool {
		return slices.ContainsFunc(node.Observed.Kinds(), func(kind Kind) bool {
			leaf := node.Observed.Credentials[kind.ID()].Leaf()
			return leaf != nil && pki.SignedBy(leaf, ca)
		})
	})
}

// authorities are for a run that moves nothing: the new CA signs once it has signed anything.
func (s standing) authorities() map[CA]Authority {
	authorities := map[CA]Authority{}
	for ca, m := range s.moves(s.abandoned()) {
		if len(m.to) == 0 || !s.retiring() && !s.abandoned() && !s.signedAny(m.to.Leaf()) {
			m.from, m.to = m.to, m.from
		}
		authorities[ca] = s.authority(ca, m)
	}
	return authorities
}

// settleAuthorities finds the CAs by which the hosts are judged: the stance's, or else an open rotation's, or else those in the files.
func (p *Plan) settleAuthorities(nodes []Node, signer Signer, stance *stance, now time.Time) {
	s := readStanding(nodes)
	if p.Authorities = s.authorities(); stance != nil {
		maps.Copy(p.Authorities, stance.authorities)
	}
	_, settled := p.Authorities[ClusterCA]
	p.findAuthorities(rules.Filter(nodes, Node.isControlPlane), s.ledger, now)
	if found, exists := p.Authorities[ClusterCA]; exists && !settled {
		found.shift.cross, found.shift.servers.certs = s.cross, s.crossFrom(found.Cert)
		p.Authorities[ClusterCA] = found
	}
	for ca, authority := range p.Authorities {
		authority.Outside = signer.signsLeavesOf(ca, authority.Cert)
		authority.mayBeAsked = authority.Outside || signer.signsLeavesOf(ca, authority.shift.other)
		if stance == nil {
			authority.shift.servers.holds = inAPIServers
		}
		p.Authorities[ca] = authority
	}
	if p.fleet.ledger = s.ledger; s.record == nil {
		p.fleet.retired = s.ledger
	}
	if stance == nil {
		p.Findings = append(p.Findings, s.warning()...)
	}
	if stance == nil && s.record == nil {
		p.Findings = append(p.Findings, signer.unused(p.Authorities)...)
	}
}

// crossFrom is the part of CrossFile that leads from the CA to earlier ones.
func (s standing) crossFrom(ca *x509.Certificate) pki.Certs {
	if i := slices.IndexFunc(s.cross, func(cert *x509.Certificate) bool { return pki.SameCA(cert, ca) }); i >= 0 {
		return s.cross[i:]
	}
	return nil
}

// authority has the CA at the move's end sign, and still knows the leaves of the other.
func (s standing) authority(ca CA, m move) Authority {
	signer := m.to.Leaf()
	authority := Authority{Cert: signer, Trusted: slices.Concat(m.to, m.from), shift: shift{other: m.from.Leaf()}}
	for _, node := range s.controlPlanes {
		authority.Trusted = append(authority.Trusted, rules.Filter(node.Observed.Authorities[ca].Cert.Certs, s.ledger.Keeps)...).Unique()
		for _, files := range []CA{ca, NextOf(ca)} {
			cert, key := node.Observed.material(CertFile(files)), node.Observed.material(KeyFile(files))
			if authority.Holder == "" && key.Key.Fits(signer) && cert.Certs.HasCA(signer) {
				authority.Holder, authority.shift.files = node.Name(), files
			}
		}
	}
	if ca != ClusterCA {
		return authority
	}
	authority.shift.cross, authority.shift.servers.certs = s.cross, s.crossFrom(signer)
	if pki.SameCA(signer, s.next[ca].Leaf()) {
		authority.shift.logins.certs = authority.shift.servers.certs[:min(1, len(authority.shift.servers.certs))]
		authority.shift.began = s.record.Began
	}
	return authority
}

// warning is for any run but the rotation's own.
func (s standing) warning() []finding.Finding {
	switch {
	case s.record != nil:
		return finding.One(finding.RotationOpen, s.controlPlanes[0].path(CertFile(ClusterCA)),
			"the rotation of %s from %s is not finished; run the playbook that began it again", strings.Join(targetsOf(s.record), ", "),
			pki.Date(s.record.Began))
	case len(s.cross) > 0:
		return finding.One(finding.RotationOpen, s.controlPlanes[0].path(CertFile(ClusterCA)),
			"the old CA is retired, but pods from before that may still need "+CrossFile+" to trust the API server; "+finishHint)
	default:
		return nil
	}
}

const finishHint = "run rotate_kube_ca.yml with kube_certs_rotate_until=finish"

// The names in kube_certs_rotate.
const accountTarget = "sa"

// TargetOf is the CA's name there.
func TargetOf(ca CA) string { return strings.ReplaceAll(string(ca), "/", "-") }

func targetsOf(r *Rotation) []string {
	var names []string
	for _, ca := range rules.Filter(CAs, func(ca CA) bool { return len(r.CAs[ca]) > 0 }) {
		names = append(names, TargetOf(ca))
	}
	if r.AccountKey != "" {
		names = append(names, accountTarget)
	}
	return names
}
