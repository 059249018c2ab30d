package plan

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// The CA's files. The last three exist, on members, only during a rotation.
const (
	CAFile         = "ca.pem"
	CAKeyFile      = "ca-key.pem"
	NextCAFile     = "ca-next.pem"
	NextCAKeyFile  = "ca-next-key.pem"
	RetiringCAFile = "ca-retiring.pem"
)

// LedgerFile is on the members of a cluster that has retired a CA.
const LedgerFile = "ca-retired.txt"

// CAName is the common name of every CA that Kubespray or this project makes.
const CAName = "etcd-ca"

// Kind is one of the three certificates that a host may have.
type Kind string

// A member serves with the first and runs etcdctl with the second. API servers and network plugins use the third.
const (
	MemberCert Kind = "member"
	AdminCert  Kind = "admin"
	NodeCert   Kind = "node"
)

// At is the kind of a pair that a process loads under other names than Kubespray's, as after a host was renamed.
func (k Kind) At(certName, keyName string) Kind { return k + Kind("/"+certName+"/"+keyName) }

// Role is member, admin or node.
func (k Kind) Role() Kind { return Kind(k.parts("")[0]) }

// CertName is the certificate's file name.
func (k Kind) CertName(host string) string { return k.parts(host)[1] }

// KeyName is the key's file name.
func (k Kind) KeyName(host string) string { return k.parts(host)[2] }

func (k Kind) parts(host string) []string {
	if parts := strings.Split(string(k), "/"); len(parts) == 3 {
		return parts
	}
	return []string{string(k), string(k) + "-" + host + ".pem", string(k) + "-" + host + "-key.pem"}
}

// noPeerAddress keeps a client off the peer port. etcd matches a peer's source address against
// its names, but lets a certificate with no names pass. No connection can come from this one.
const noPeerAddress = "255.255.255.255"

// ClientPlaceholder is that address, or where the CA forbids it the loopback address, which no other host can send from.
func ClientPlaceholder(ca *x509.Certificate) pki.Names {
	if names := (pki.Names{noPeerAddress}); len(names.ForbiddenBy(ca)) == 0 {
		return names
	}
	return pki.Names{"127.0.0.1"}
}

// Identity is what a new certificate says. Only a member's has names.
func Identity(kind Kind, host string, names pki.Names, validity time.Duration) pki.Identity {
	const maxCommonName = 64
	short, _, _ := strings.Cut(host, ".")
	commonName := "etcd-" + string(kind) + "-" + short
	identity := pki.Identity{
		CommonName: commonName[:min(len(commonName), maxCommonName)], Validity: validity,
		Names: pki.Names{noPeerAddress}, Usages: kind.Row().Usages,
	}
	if kind == MemberCert {
		identity.Names = names
	}
	return identity
}

// succeeding is for a host on its own: it keeps the subject of a certificate that chains to the CA, and a member's names.
func succeeding(l rules.Leaf, kind Kind, old, cas pki.Certs, signer *x509.Certificate) rules.Leaf {
	if kind != MemberCert {
		l.Identity.Names = ClientPlaceholder(signer)
	}
	if old.Issuer(cas) == nil {
		return l
	}
	if kind == MemberCert && !l.Exact {
		l.Identity.Names = l.Identity.Names.With(pki.NamesOf(old.Leaf()).Without(pki.Names{noPeerAddress}))
	}
	if kind == NodeCert && claimsMore(old[0]) {
		return l
	}
	return l.Renewing(old, signer)
}

// checkNodeIdentity tolerates any other subject: operators map their own to etcd's users.
func checkNodeIdentity(pair state.Pair) []finding.Finding {
	if cert := pair.Leaf(); cert != nil && claimsMore(cert) {
		return finding.One(finding.WrongIdentity, pair.Cert.Path, "it claims to be %q", cert.Subject)
	}
	return nil
}

func claimsMore(node *x509.Certificate) bool {
	name := node.Subject.CommonName
	return strings.HasPrefix(name, "etcd-member-") || strings.HasPrefix(name, "etcd-admin-") ||
		slices.Contains(node.Subject.Organization, "system:masters")
}

// PairInUse is a certificate and key that a process is told to load, by their paths.
type PairInUse struct {
	Role      Kind
	Cert, Key string
	// CA is what the process trusts on the same connections, if anything.
	CA string
}
