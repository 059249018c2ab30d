package pki

import (
	"bytes"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"slices"
	"time"
)

var (
	oidKeyUsage         = asn1.ObjectIdentifier{2, 5, 29, 15}
	oidBasicConstraints = asn1.ObjectIdentifier{2, 5, 29, 19}
	oidExtKeyUsage      = asn1.ObjectIdentifier{2, 5, 29, 37}
	usageOIDs           = map[x509.ExtKeyUsage]asn1.ObjectIdentifier{
		x509.ExtKeyUsageServerAuth: {1, 3, 6, 1, 5, 5, 7, 3, 1},
		x509.ExtKeyUsageClientAuth: {1, 3, 6, 1, 5, 5, 7, 3, 2},
	}
)

// NewRequestFor makes a signing request that spells the identity out, for a signer that has nothing else to go by.
func NewRequestFor(key crypto.Signer, identity Identity) ([]byte, error) {
	extensions, err := identity.extensions()
	if err != nil {
		return nil, err
	}
	leaf := leafTemplate(nil, identity, time.Time{})
	return x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: leaf.Subject, RawSubject: leaf.RawSubject, DNSNames: leaf.DNSNames, IPAddresses: leaf.IPAddresses, ExtraExtensions: extensions,
	}, key)
}

func (i Identity) extensions() ([]pkix.Extension, error) {
	if i.IsCA {
		// In DER: CA:TRUE, and digitalSignature, keyCertSign and cRLSign.
		return []pkix.Extension{
			{Id: oidBasicConstraints, Critical: true, Value: []byte{0x30, 0x03, 0x01, 0x01, 0xff}},
			{Id: oidKeyUsage, Critical: true, Value: []byte{0x03, 0x02, 0x01, 0x86}},
		}, nil
	}
	var oids []asn1.ObjectIdentifier
	for _, usage := range slices.Sorted(slices.Values(i.Usages)) {
		if usageOIDs[usage] == nil {
			return nil, fmt.Errorf("a request cannot ask for the usage %s", usage)
		}
		oids = append(oids, usageOIDs[usage])
	}
	usages, err := asn1.Marshal(oids)
	return []pkix.Extension{{Id: oidExtKeyUsage, Value: usages}}, err
}

// CheckRequest says why a request is not, byte for byte, what NewRequestFor makes for the identity.
// A signer may honour any attribute, so listing the forbidden ones would not do.
func CheckRequest(der []byte, identity Identity) error {
	reference, err := NewRequestFor(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), identity)
	if err != nil {
		return err
	}
	if !bytes.Equal(claimsOf(der), claimsOf(reference)) {
		return fmt.Errorf("its request does not ask for exactly the subject %q, the names %q and the usages %v",
			identity.Subject(), identity.Names, identity.Usages)
	}
	return nil
}

// claimsOf is all of a request but its key and signature, or nil for a damaged one.
func claimsOf(der []byte) []byte {
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil
	}
	var body asn1.RawValue
	if _, err := asn1.Unmarshal(request.RawTBSCertificateRequest, &body); err != nil {
		return nil
	}
	return bytes.Replace(body.Bytes, request.RawSubjectPublicKeyInfo, nil, 1)
}

// IssuingCA picks from a chain, in any order, the CA that has issued none of the others. Trusting one above it would
// admit the clients of every sibling CA.
func IssuingCA(chain Certs) (*x509.Certificate, error) {
	chain = chain.Unique()
	lowest := slices.DeleteFunc(slices.Clone(chain), func(ca *x509.Certificate) bool {
		return slices.ContainsFunc(chain, func(other *x509.Certificate) bool { return !SameCA(ca, other) && SignedBy(other, ca) })
	})
	if len(lowest) == 0 || slices.ContainsFunc(lowest, func(ca *x509.Certificate) bool { return !SameCA(ca, lowest[0]) }) {
		return nil, fmt.Errorf("its %d certificates are not one chain, so it does not say which CA signs", len(chain))
	}
	return slices.MaxFunc(lowest, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }), nil
}
