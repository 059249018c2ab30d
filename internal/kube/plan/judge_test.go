package plan

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"math/big"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// x509Judge gives each imagined certificate a real twin, with the same fields and a real signature, and lets crypto/x509 decide.
// So the simulation does not agree with the planner's own rehearsal merely by sharing its code.
type x509Judge struct {
	lock  sync.Mutex
	twins map[string]*x509.Certificate
	// verdicts are by all that one rests on: the certificates, the usage, and which of them are within their dates.
	verdicts map[string]bool
}

// sharedJudge serves every world, since most of their certificates are the same.
var sharedJudge = &x509Judge{twins: map[string]*x509.Certificate{}, verdicts: map[string]bool{}}

func twinKey(label []byte) ed25519.PrivateKey {
	seed := sha256.Sum256(label)
	return ed25519.NewKeyFromSeed(seed[:])
}

func (j *x509Judge) twin(t *testing.T, cert *x509.Certificate) *x509.Certificate {
	// An imagined certificate's Raw does not have all of its fields.
	id := string(cert.Raw) + string(cert.Signature) + strconv.FormatInt(cert.NotBefore.Unix()<<32^cert.NotAfter.Unix(), 36)
	if twin := j.twins[id]; twin != nil {
		return twin
	}
	template := &x509.Certificate{
		SerialNumber: big.NewInt(int64(len(j.twins) + 1)), Subject: pkix.Name{CommonName: cert.Subject.CommonName},
		NotBefore: cert.NotBefore, NotAfter: cert.NotAfter, IsCA: cert.IsCA, BasicConstraintsValid: true, ExtKeyUsage: cert.ExtKeyUsage,
		DNSNames: cert.DNSNames, IPAddresses: cert.IPAddresses, PermittedDNSDomains: cert.PermittedDNSDomains,
	}
	// An imagined signature is the label of the signer's key.
	issuer, public := &x509.Certificate{Subject: pkix.Name{CommonName: string(cert.RawIssuer)}}, twinKey(cert.RawSubjectPublicKeyInfo).Public()
	der, err := x509.CreateCertificate(rand.Reader, template, issuer, public, twinKey(cert.Signature))
	require.NoError(t, err)
	j.twins[id], err = x509.ParseCertificate(der)
	require.NoError(t, err)
	return j.twins[id]
}

func (j *x509Judge) accepts(t *testing.T, trusts, chain pki.Certs, usage x509.ExtKeyUsage, now time.Time) bool {
	j.lock.Lock()
	defer j.lock.Unlock()
	question := []byte{byte(usage), byte(len(chain))}
	var twins pki.Certs
	for _, cert := range slices.Concat(chain, trusts) {
		twin := j.twin(t, cert)
		twins, question = append(twins, twin), strconv.AppendBool(append(question, twin.Signature[:8]...), pki.ValidAt(twin, now))
	}
	if _, known := j.verdicts[string(question)]; !known {
		_, err := twins[0].Verify(x509.VerifyOptions{
			Roots: twins[len(chain):].Pool(), Intermediates: twins[1:len(chain)].Pool(), KeyUsages: []x509.ExtKeyUsage{usage}, CurrentTime: now,
		})
		j.verdicts[string(question)] = err == nil
	}
	return j.verdicts[string(question)]
}

func TestTheRehearsalJudgesAChainAsCryptoX509Does(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	old, next := pki.ImagineCA("ca", "old", 10*kubeYear, now), pki.ImagineCA("ca", "next", 10*kubeYear, now)
	cross, expired := pki.ImagineCrossSigned(old, next, now),
		pki.ImagineCrossSigned(old, pki.ImagineRenewal(next, time.Hour, now.Add(-kubeDay)), now)
	leaf := pki.ImagineLeaf(next, pki.Identity{Usages: rules.Client, Validity: kubeYear}, pki.ImagineKey("leaf"), now)
	access := rules.NewAccess()
	for i, test := range []struct {
		trusts   *x509.Certificate
		chain    pki.Certs
		accepted bool
	}{
		{old, pki.Certs{leaf, cross}, true},
		{old, pki.Certs{leaf}, false},
		{old, pki.Certs{leaf, expired}, false},
		{next, pki.Certs{leaf, expired}, true},
	} {
		trusts := pki.Certs{test.trusts}
		assert.Equal(t, test.accepted, sharedJudge.accepts(t, trusts, test.chain, x509.ExtKeyUsageClientAuth, now), i)
		err := access.Accepts(rules.Party{Trusts: trusts, Clock: now}, rules.Party{Leaf: test.chain}, x509.ExtKeyUsageClientAuth)
		assert.Equal(t, test.accepted, err == nil, i)
	}
}
