package policy

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/pki"
)

// The CA's files. The last three exist, on members, only during a rotation.
const (
	CAFile         = "ca.pem"
	CAKeyFile      = "ca-key.pem"
	NextCAFile     = "ca-next.pem"
	NextCAKeyFile  = "ca-next-key.pem"
	RetiringCAFile = "ca-retiring.pem"
)

// Kind is one of the three certificates that a host may have.
type Kind string

// A member serves with the first and runs etcdctl with the second. API servers and network plugins use the third.
const (
	MemberCert Kind = "member"
	AdminCert  Kind = "admin"
	NodeCert   Kind = "node"
)

// Kinds lists them all.
var Kinds = []Kind{MemberCert, AdminCert, NodeCert}

// CertName is the certificate's file name under Kubespray.
func (k Kind) CertName(host string) string { return string(k) + "-" + host + ".pem" }

// KeyName is the key's file name under Kubespray.
func (k Kind) KeyName(host string) string { return string(k) + "-" + host + "-key.pem" }

// noPeerAddress keeps a client off the peer port. etcd matches a peer's source address against
// its names, but lets a certificate with no names pass. No connection can come from this one.
const noPeerAddress = "255.255.255.255"

// EtcdIdentity is what a new certificate says. Only a member's has names.
func EtcdIdentity(kind Kind, host string, names pki.Names, validity time.Duration) pki.Identity {
	const maxCommonName = 64
	short, _, _ := strings.Cut(host, ".")
	commonName := "etcd-" + string(kind) + "-" + short
	identity := pki.Identity{
		CommonName: commonName[:min(len(commonName), maxCommonName)], Validity: validity,
		Names: pki.Names{noPeerAddress}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if kind == MemberCert {
		identity.Names, identity.Usages = names, append(identity.Usages, x509.ExtKeyUsageServerAuth)
	}
	return identity
}

// WithKeptNames carries a member's extra names over, from a certificate that chains to the CA.
func (l Leaf) WithKeptNames(old, issuers pki.Certs) Leaf {
	if !l.Exact && old.Issuer(issuers) != nil {
		l.Identity.Names = l.Identity.Names.With(pki.NamesOf(old.Leaf()).Without(pki.Names{noPeerAddress}))
	}
	return l
}

// WrongIdentity is a node certificate that claims more than a node's rights.
const WrongIdentity Code = "wrong_identity"

// checkNodeIdentity tolerates any other subject: operators map their own to etcd's users.
func checkNodeIdentity(pair Pair) []Finding {
	cert := pair.Leaf()
	if cert == nil {
		return nil
	}
	name := cert.Subject.CommonName
	if strings.HasPrefix(name, "etcd-member-") || strings.HasPrefix(name, "etcd-admin-") ||
		slices.Contains(cert.Subject.Organization, "system:masters") {
		return []Finding{found(WrongIdentity, pair.Cert.Path, "it claims to be %q", cert.Subject)}
	}
	return nil
}

// PairInUse is a certificate and key that a process is told to load, by their paths.
type PairInUse struct {
	Role      Kind
	Cert, Key string
}
