package pki_test

import (
	"crypto/x509"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
)

func TestNameConstraintsAreReadAsTheTLSStackReadsThem(t *testing.T) {
	_, network, _ := net.ParseCIDR("192.0.2.0/24")
	names := pki.Names{"localhost", "lab.example", "a.lab.example", "xlab.example", "192.0.2.1", "127.0.0.1", "::1", "255.255.255.255"}
	for name, edit := range map[string]mt.Edit{
		"none":               func(*x509.Certificate) {},
		"a domain":           func(c *x509.Certificate) { c.PermittedDNSDomains = []string{"LAB.example"} },
		"its subdomains":     func(c *x509.Certificate) { c.PermittedDNSDomains = []string{".lab.example"} },
		"all but a domain":   func(c *x509.Certificate) { c.ExcludedDNSDomains = []string{"lab.example"} },
		"a network":          func(c *x509.Certificate) { c.PermittedIPRanges = []*net.IPNet{network} },
		"all but a network":  func(c *x509.Certificate) { c.ExcludedIPRanges = []*net.IPNet{network} },
		"only mail is bound": func(c *x509.Certificate) { c.PermittedEmailAddresses = []string{"lab.example"} },
	} {
		ca := mt.NewCA(edit)
		for _, san := range names {
			identity := pki.Identity{CommonName: "leaf", Names: pki.Names{san}, Validity: time.Hour}
			leaf, err := pki.CA{Cert: ca.Cert, Key: ca.Key}.Issue(identity, ca.Key.Public(), time.Now())
			require.NoError(t, err)
			_, verdict := leaf.Verify(x509.VerifyOptions{Roots: pki.Certs{ca.Cert}.Pool()})
			imagined := pki.ImagineLeaf(ca.Cert, identity, ca.Key.Public(), time.Now())
			assert.Equal(t, verdict == nil, pki.Vouches(ca.Cert, imagined, x509.ExtKeyUsageServerAuth, time.Now()) == nil, "%s: %s", name, san)
		}
	}
}

func TestAnImaginedCertificateCannotArriveFromAHost(t *testing.T) {
	ca := mt.NewCA()
	imagined := pki.Certs{pki.ImagineLeaf(ca.Cert, pki.Identity{Validity: time.Hour}, ca.Key.Public(), time.Now())}
	require.NotNil(t, imagined.Issuer(pki.Certs{ca.Cert}))
	require.Nil(t, imagined.Issuer(pki.Certs{mt.NewCA().Cert}))
	encoded, err := imagined.MarshalJSON()
	require.NoError(t, err)
	assert.Error(t, new(pki.Certs).UnmarshalJSON(encoded))
}
