package pki_test

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"math/big"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	mt "clustercerts/internal/moduletest"
	"clustercerts/internal/pki"
)

func TestSerialsAndFingerprintsReadAsInOpenSSL(t *testing.T) {
	dir := t.TempDir()
	mt.NewCA().Save(t, dir, "ca")
	for _, serial := range []string{"0", "1", "0x0A0B", "0x80", "0xFF00", "-5"} {
		printed := strings.Split(mt.Shell(t, dir, "openssl x509 -in ca.pem -signkey ca-key.pem -set_serial "+serial+
			" -out new.pem; openssl x509 -in new.pem -noout -serial -fingerprint -sha256"), "\n")
		certs, err := pki.ParseCerts(mt.Read(t, dir+"/new.pem"))
		require.NoError(t, err)
		assert.Equal(t, printed[0], "serial="+pki.Serial(certs[0]))
		assert.True(t, strings.HasSuffix(printed[1], "="+pki.Fingerprint(certs[0])))

		var thumbprint pki.Thumbprint
		require.NoError(t, thumbprint.UnmarshalText([]byte(strings.ToLower(printed[1]))))
		assert.True(t, thumbprint.Names(certs[0]))
		assert.False(t, thumbprint.Names(mt.NewCA().Cert))
	}
}

func TestTheIssuerIsFoundBySignatureNotByName(t *testing.T) {
	first, second := mt.NewCA(), mt.NewCA()
	middle := second.Intermediate("middle")
	bundle := pki.Certs{first.Cert, second.Cert}
	assert.Same(t, second.Cert, pki.Certs{second.Leaf("a").Cert}.Issuer(bundle))
	assert.Same(t, second.Cert, pki.Certs{middle.Leaf("a").Cert, middle.Cert}.Issuer(bundle))
	assert.Nil(t, pki.Certs{mt.NewCA().Leaf("a").Cert, middle.Cert}.Issuer(bundle))
	leaf := second.Leaf("no-ca")
	assert.Nil(t, pki.Certs{leaf.Leaf("a").Cert, leaf.Cert}.Issuer(bundle))
}

func TestLeavesVerifyUnderARenewedCA(t *testing.T) {
	dir, old := t.TempDir(), mt.NewCA(func(c *x509.Certificate) { c.SerialNumber = big.NewInt(1) })
	old.Leaf("a").Save(t, dir, "leaf")
	renewed, err := pki.CA(old).Renew(9000*mt.Day, time.Now())
	require.NoError(t, err)
	mt.Pair(renewed).Save(t, dir, "ca")
	assert.Equal(t, "CN=etcd-a", mt.Judge(t, dir, "leaf").Subject)
	assert.True(t, renewed.Cert.NotAfter.After(old.Cert.NotAfter))
}

func TestABundleHoldsUpTo500Certificates(t *testing.T) {
	one := mt.NewCA().PEM()
	certs, err := pki.ParseBundle(bytes.Repeat(one, 500))
	require.NoError(t, err)
	_, err = pki.ParseBundle(bytes.Repeat(one, 501))
	require.ErrorIs(t, err, pki.ErrTooMany)
	encoded, err := json.Marshal(append(certs, certs[0]))
	require.NoError(t, err)
	assert.ErrorIs(t, json.Unmarshal(encoded, &certs), pki.ErrTooMany)
}

func TestARequestMustProveAKeyThatTLSCanUse(t *testing.T) {
	request, err := pki.NewRequest(mt.NewCA().Key)
	require.NoError(t, err)
	request[len(request)-1]++
	_, err = pki.RequestedKey(request)
	require.ErrorContains(t, err, "not made with its own key")

	dir := t.TempDir()
	mt.Shell(t, dir, "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-224 -nodes -keyout key -subj /CN=a -outform DER -out request")
	_, err = pki.RequestedKey(mt.Read(t, dir+"/request"))
	assert.ErrorContains(t, err, "too short")
}

func sealed(t testing.TB) (ca mt.Pair, box, sealKey []byte) {
	ca = mt.NewCA()
	sealKey, err := pki.NewSealKey()
	require.NoError(t, err)
	recipient, err := pki.Recipient(sealKey)
	require.NoError(t, err)
	box, err = pki.Seal(ca.Key, recipient)
	require.NoError(t, err)
	return ca, box, sealKey
}

func TestASealedKeyOpensOnlyForItsRecipient(t *testing.T) {
	ca, box, sealKey := sealed(t)
	mt.RequireNoKey(t, string(box), ca)
	opened, err := pki.Unseal(box, sealKey)
	require.NoError(t, err)
	assert.Equal(t, ca.KeyPEM(), mt.Pair{Key: opened}.KeyPEM())
	_, _, otherKey := sealed(t)
	_, err = pki.Unseal(box, otherKey)
	assert.ErrorContains(t, err, "another host")
}

func FuzzUnseal(f *testing.F) {
	_, box, sealKey := sealed(f)
	f.Add(box, sealKey)
	f.Add([]byte{}, []byte{})
	f.Fuzz(func(t *testing.T, box, sealKey []byte) {
		key, err := pki.Unseal(box, sealKey)
		assert.Equal(t, key == nil, err != nil)
	})
}

// A bundle that passes must load whole in Go's TLS, as it would in etcd.
func FuzzParseBundle(f *testing.F) {
	ca := mt.NewCA()
	f.Add(append(ca.PEM(), mt.NewCA().PEM()...))
	f.Add(append([]byte("\ufeff"), ca.PEM()...))
	f.Add(append(ca.PEM(), ca.KeyPEM()...))
	f.Fuzz(func(t *testing.T, data []byte) {
		certs, err := pki.ParseBundle(data)
		if err != nil {
			return
		}
		blocks := 0
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			blocks++
		}
		require.Len(t, certs, blocks)
		again, err := pki.ParseCerts(certs.PEM())
		require.NoError(t, err)
		assert.Equal(t, certs.PEM(), again.PEM())
	})
}

// PEM would hide the structure from the fuzzer, so it varies the DER.
func FuzzCertificate(f *testing.F) {
	ca := mt.NewCA()
	f.Add(ca.Cert.Raw)
	f.Add(ca.Leaf("a").Cert.Raw)
	f.Fuzz(func(t *testing.T, der []byte) {
		certs, err := pki.ParseCerts(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
		if err != nil {
			return
		}
		certs.Issuer(append(certs, ca.Cert))
		assert.NotEmpty(t, pki.Serial(certs[0])+pki.KeyType(certs[0].PublicKey))
		_, err = pki.CA(ca).Issue(pki.Identity{Names: pki.NamesOf(certs[0]), Validity: time.Hour}, ca.Key.Public(), time.Now())
		require.NoError(t, err, "names that are carried over must fit a new certificate")
		encoded, err := json.Marshal(certs)
		require.NoError(t, err)
		assert.NoError(t, json.Unmarshal(encoded, &certs))
	})
}

func FuzzParseKey(f *testing.F) {
	ca, dir := mt.NewCA(), f.TempDir()
	ca.Save(f, dir, "ca")
	for _, command := range []string{"pkey -in ca-key.pem", "ec -in ca-key.pem", "genrsa -traditional 1024", "genpkey -algorithm ed25519"} {
		block, _ := pem.Decode([]byte(mt.Shell(f, dir, "openssl "+command)))
		f.Add(block.Bytes, "")
	}
	block, _ := pem.Decode([]byte(mt.Shell(f, dir, "openssl ec -in ca-key.pem -aes128 -passout pass:secret")))
	f.Add(block.Bytes, block.Headers["DEK-Info"])
	f.Fuzz(func(t *testing.T, der []byte, cipher string) {
		block := &pem.Block{Type: "PRIVATE KEY", Bytes: der, Headers: map[string]string{"DEK-Info": cipher}}
		key, err := pki.ParseEncryptedKey(pem.EncodeToMemory(block), "secret")
		if err != nil {
			return
		}
		leaf, err := pki.CA(ca).Issue(pki.Identity{Validity: time.Hour}, key.Public(), time.Now())
		require.NoError(t, err)
		encoded, err := pki.EncodeKey(key)
		require.NoError(t, err)
		_, err = tls.X509KeyPair(pki.Certs{leaf}.PEM(), encoded)
		assert.NoError(t, err)
	})
}

func FuzzRequestedKey(f *testing.F) {
	request, err := pki.NewRequest(mt.NewCA().Key)
	require.NoError(f, err)
	f.Add(request)
	f.Fuzz(func(t *testing.T, der []byte) {
		if key, err := pki.RequestedKey(der); err == nil {
			assert.NotEmpty(t, pki.KeyIDOf(key))
		}
	})
}

// A name that does not come back from its certificate would cause a reissue on every run.
func FuzzParseNames(f *testing.F) {
	ca := pki.CA(mt.NewCA())
	for _, seed := range []string{
		"Node_1.Example.", "[2001:DB8::1]", "::ffff:192.0.2.1", "fe80::1%eth0", "::%eth0", "*.a", "0.0.0.0", "192.0.2.1.",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		names, err := pki.ParseNames(text)
		if err != nil {
			return
		}
		leaf, err := ca.Issue(pki.Identity{Names: names, Validity: time.Hour}, ca.Key.Public(), time.Now())
		require.NoError(t, err)
		assert.Equal(t, names, pki.NamesOf(leaf))
	})
}

func FuzzThumbprint(f *testing.F) {
	f.Add("sha256 Fingerprint=AB:CD:EF:01:23:45:67:89")
	f.Fuzz(func(t *testing.T, text string) {
		var thumbprint pki.Thumbprint
		if thumbprint.UnmarshalText([]byte(text)) == nil {
			assert.Regexp(t, "^[0-9A-F]{16,64}$", thumbprint)
		}
	})
}
