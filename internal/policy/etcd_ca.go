package policy

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/pki"
)

// Codes for the cluster's CA.
const (
	CANotFound   Code = "ca_not_found"
	CADisagreed  Code = "ca_disagreed"
	CAUntrusted  Code = "ca_untrusted"
	CAExpired    Code = "ca_expired"
	CAExpiring   Code = "ca_expiring"
	CAKeyLost    Code = "ca_key_lost"
	CADiffers    Code = "ca_differs"
	CAExtra      Code = "ca_extra"
	HostAbsent   Code = "host_absent"
	ClockSkew    Code = "clock_skew"
	RotationOpen Code = "rotation_in_progress"
)

const recoverHint = "run recover_etcd.yml; with --check it says what it would do"

// Authority is the cluster's CA. Old and Next are set while a rotation is staged.
type Authority struct {
	Signer, Old, Next *x509.Certificate
}

// candidates are the CAs known to members, each in its longest-lived edition. Workers have no say.
func (c EtcdCluster) candidates() pki.Certs {
	var all pki.Certs
	for _, member := range c.Members() {
		dir := member.Report.Dir
		for _, ca := range slices.Concat(dir.CA.Cert.Certs, dir.Retiring.Certs, dir.Next.Cert.Certs) {
			index := slices.IndexFunc(all, func(other *x509.Certificate) bool { return pki.SameCA(ca, other) })
			if index < 0 {
				all = append(all, ca)
			} else if ca.NotAfter.After(all[index].NotAfter) {
				all[index] = ca
			}
		}
	}
	return all
}

func only(certs pki.Certs, keep func(*x509.Certificate) bool) pki.Certs {
	return slices.DeleteFunc(slices.Clone(certs), func(cert *x509.Certificate) bool { return !keep(cert) })
}

// everywhere reports whether each member that has a ca.pem has the CA in it.
func (c EtcdCluster) everywhere(ca *x509.Certificate) bool {
	return !slices.ContainsFunc(c.Members(), func(h EtcdHost) bool { return len(h.bundle()) > 0 && !h.bundle().HasCA(ca) })
}

// signed counts the members whose leaf is from the CA.
func (c EtcdCluster) signed(ca *x509.Certificate) int {
	return len(slices.DeleteFunc(c.Members(), func(h EtcdHost) bool { return h.memberLeaf().Issuer(pki.Certs{ca}) == nil }))
}

func (c EtcdCluster) hasLeaves() bool {
	return slices.ContainsFunc(c.Members(), func(h EtcdHost) bool { return len(h.memberLeaf()) > 0 })
}

// FindCA returns the CA that signed the members' leaves. Its Signer is nil only for a truly new cluster.
func (c EtcdCluster) FindCA() (Authority, error) {
	candidates := c.candidates()
	if len(candidates) == 0 {
		return Authority{}, c.checkNew()
	}
	next, err := c.staged(candidates, func(d EtcdDir) CertFile { return d.Next.Cert })
	if err != nil {
		return Authority{}, err
	}
	old, err := c.staged(candidates, func(d EtcdDir) CertFile { return d.Retiring })
	if err != nil {
		return Authority{}, err
	}
	inUse := only(candidates, func(ca *x509.Certificate) bool { return c.everywhere(ca) && (c.signed(ca) > 0 || !c.hasLeaves()) })
	// Once a member's leaf is from the successor, every user of etcd is known to trust it.
	if next != nil && inUse.Has(next) && c.signed(next) > 0 {
		return Authority{Signer: next, Old: old, Next: next}, nil
	}
	if inUse = only(inUse, func(ca *x509.Certificate) bool { return ca != next }); len(inUse) > 1 {
		inUse = only(inUse, func(ca *x509.Certificate) bool { return len(c.holders(ca)) > 0 })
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

func (c EtcdCluster) staged(candidates pki.Certs, file func(EtcdDir) CertFile) (*x509.Certificate, error) {
	staged := only(candidates, func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(c.Members(), func(h EtcdHost) bool { return file(h.Report.Dir).Certs.HasCA(ca) })
	})
	if len(staged) > 1 {
		return nil, Refuse(CADisagreed, "remove the wrong one, with its key", "the members have staged different rotations in %s",
			file(c.Members()[0].Report.Dir).Path)
	}
	return staged.Leaf(), nil
}

func (c EtcdCluster) checkNew() error {
	if absent := c.absentMembers(); len(absent) > 0 {
		return Refuse(CANotFound, "bring "+some(absent)+" back: it may hold the CA",
			"refusing to create a CA: none was found, but %s did not answer", some(absent))
	}
	for _, member := range c.Members() {
		dir, sign := member.Report.Dir, ""
		switch {
		case member.Report.HasEtcd:
			sign = "has etcd running, or its data"
		case dir.CA.Cert.Exists:
			sign = "has " + dir.CA.Cert.Path + ", which is unusable: " + dir.CA.Cert.Problem
		case dir.Leaves[MemberCert].Cert.Exists:
			sign = "has " + dir.Leaves[MemberCert].Cert.Path
		default:
			continue
		}
		return Refuse(CANotFound, "restore ca.pem and ca-key.pem on one member, or "+recoverHint,
			"refusing to create a CA: none was found, but %s %s", member.Name, sign)
	}
	return nil
}

func (c EtcdCluster) disagreement() error {
	return Refuse(CADisagreed, "put the right ca.pem back where it differs, or "+recoverHint,
		"the members do not agree on a CA that signed their certificates:%s", c.describeCAs())
}

// describeCAs gives each member's CAs on disk and live.
func (c EtcdCluster) describeCAs() string {
	var text strings.Builder
	candidates := c.candidates()
	for _, member := range c.Members() {
		fmt.Fprintf(&text, "\n  %s: %s", member.Name, member.Report.Dir.CA.Cert.Path)
		for _, ca := range member.bundle() {
			live := "etcd is not running"
			if member.rejects(ca) {
				live = "rejected by the running etcd"
			} else if slices.ContainsFunc(member.Report.Processes, func(p EtcdProcess) bool { return p.Running }) {
				live = "not rejected by the running etcd"
			}
			fmt.Fprintf(&text, "\n    holds %s (%s)", pki.Fingerprint(ca), live)
		}
		issuer := func(leaf pki.Certs) string {
			if ca := leaf.Issuer(candidates); ca != nil {
				return pki.Fingerprint(ca)
			}
			return "no CA that a member has"
		}
		if leaf := member.Report.Dir.Leaves[MemberCert].Cert.Certs; len(leaf) > 0 {
			fmt.Fprintf(&text, "\n    its certificate on disk is from %s", issuer(leaf))
		}
		for _, process := range member.Report.Processes {
			if len(process.Peer.Served) > 0 {
				fmt.Fprintf(&text, "\n    %s serves one from %s", process.Service, issuer(process.Peer.Served))
			}
		}
	}
	return text.String()
}

// rejecting are the running members that would turn the CA's leaves away.
func (c EtcdCluster) rejecting(ca *x509.Certificate) []EtcdHost {
	return slices.DeleteFunc(c.Members(), func(h EtcdHost) bool { return !h.rejects(ca) })
}

// checkUsable refuses a CA with which only recovery can go on.
func (c EtcdCluster) checkUsable(ca *x509.Certificate) error {
	if c.Now().After(ca.NotAfter) {
		return Refuse(CAExpired, recoverHint, "the cluster's CA expired on %s", pki.Date(ca.NotAfter))
	}
	members := len(c.Groups.Members())
	if cutOff := c.rejecting(ca); members-len(cutOff) <= members/2 {
		return Refuse(CAUntrusted, recoverHint, "the CA was replaced on disk under running members: %s rejects it, and restarting costs quorum:%s",
			some(hostNames(cutOff)), c.describeCAs())
	}
	return nil
}

// CAFindings are worth a warning on every run, and stop nothing.
func (c EtcdCluster) CAFindings(authority Authority) []Finding {
	ca, first := authority.Signer, c.Members()[0]
	at := first.Report.Dir.CA.Cert.Path
	var findings []Finding
	if NearEnd(ca, 0, c.Now()) {
		findings = because(CAExpiring, at, "the CA ends on %s, and no certificate can outlive it; run renew_etcd_ca.yml", pki.Date(ca.NotAfter))
	}
	if len(c.holders(ca)) == 0 {
		findings = append(findings, found(CAKeyLost, first.Report.Dir.CA.Key.Path,
			"no member that answered has the CA's key, so nothing can be issued; restore it, or run rotate_etcd_ca.yml"))
	}
	if authority.Next != nil {
		findings = append(findings, found(RotationOpen, first.Report.Dir.Next.Cert.Path, "a rotation is under way; run rotate_etcd_ca.yml to finish it"))
	}
	extra := map[string][]string{}
	var order []string
	for _, host := range c.where(func(h EtcdHost) bool { return h.Report != nil && h.bundle().HasCA(ca) }) {
		for _, other := range only(host.bundle().Unique(), func(other *x509.Certificate) bool { return !authority.cas().HasCA(other) }) {
			if id := shortID(other); extra[id] == nil {
				order = append(order, id)
			}
			extra[shortID(other)] = append(extra[shortID(other)], host.Name)
		}
	}
	for _, id := range order {
		findings = append(findings, found(CAExtra, at, "on %s it also holds the CA %s, which is left as it is", some(extra[id]), id))
	}
	return findings
}

// cas lists the cluster's own CAs, the signer first.
func (a Authority) cas() pki.Certs {
	return pki.Certs{a.Signer, cmp.Or(a.Old, a.Signer), cmp.Or(a.Next, a.Signer)}.Unique()
}
