package moduletest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Day is the unit of the lifetimes in tests.
const Day = 24 * time.Hour

// Pair is a certificate and key for a test's starting state. It is made without the product, and with ECDSA for speed.
type Pair struct {
	Cert *x509.Certificate
	Key  crypto.Signer
}

// Edit changes a certificate before it is signed.
type Edit func(*x509.Certificate)

// Valid sets the dates, relative to now.
func Valid(from, to time.Duration) Edit {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(from), time.Now().Add(to) }
}

// NewCA makes a root named like every one of Kubespray's.
func NewCA(edits ...Edit) Pair { return Pair{Key: newKey()}.Renewed(edits...) }

// Renewed is a root with the same name and key.
func (ca Pair) Renewed(edits ...Edit) Pair {
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "etcd-ca"}, IsCA: true}
	return Pair{template, ca.Key}.sign(template, ca.Key, edits)
}

// Intermediate makes a CA below this one.
func (ca Pair) Intermediate(name string) Pair {
	return ca.sign(&x509.Certificate{Subject: pkix.Name{CommonName: name}, IsCA: true}, newKey(), nil)
}

// Leaf makes a leaf of Kubespray's shape, for a stem such as member-e1.
func (ca Pair) Leaf(stem string, edits ...Edit) Pair {
	return ca.sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: "etcd-" + stem},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{"localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}, newKey(), edits)
}

func (ca Pair) sign(template *x509.Certificate, key crypto.Signer, edits []Edit) Pair {
	template.BasicConstraintsValid = true
	for _, edit := range append([]Edit{Valid(-Day, 3650*Day)}, edits...) {
		edit(template)
	}
	return Pair{must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, ca.Cert, key.Public(), ca.Key)))), key}
}

// PEM is the certificate's file.
func (p Pair) PEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.Cert.Raw})
}

// KeyPEM is the key's file.
func (p Pair) KeyPEM() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(p.Key))})
}

// Save writes stem.pem and stem-key.pem.
func (p Pair) Save(t require.TestingT, dir, stem string) {
	Write(t, filepath.Join(dir, stem+".pem"), p.PEM())
	Write(t, filepath.Join(dir, stem+"-key.pem"), p.KeyPEM())
}

// Load reads a pair as etcd does, so the key must fit.
func Load(t require.TestingT, dir, stem string) Pair {
	pair, err := tls.LoadX509KeyPair(filepath.Join(dir, stem+".pem"), filepath.Join(dir, stem+"-key.pem"))
	require.NoError(t, err, "%s in %s", stem, dir)
	return Pair{pair.Leaf, pair.PrivateKey.(crypto.Signer)}
}

// Usable loads a pair and verifies it against the directory's ca.pem as etcd would. It is for loops, where Judge is too slow.
func Usable(t require.TestingT, dir, stem string) Pair {
	pair, roots := Load(t, dir, stem), x509.NewCertPool()
	roots.AppendCertsFromPEM(Read(t, filepath.Join(dir, "ca.pem")))
	_, err := pair.Cert.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	require.NoError(t, err, "%s in %s", stem, dir)
	return pair
}

// Verdict is a certificate as openssl reads it.
type Verdict struct {
	Serial, Subject, Usages string
	// Names are sorted as in the certificate, and written like DNS:e1 or IP:127.0.0.1.
	Names []string
}

// Judge has openssl verify a pair against the directory's ca.pem, and describe it.
func Judge(t require.TestingT, dir, stem string) Verdict {
	output := Shell(t, dir, fmt.Sprintf(`s='./%s'
		openssl verify -no-CApath -partial_chain -CAfile ca.pem -purpose sslclient "$s.pem" >&2
		text=$(openssl x509 -in "$s.pem" -noout -pubkey -serial -subject -nameopt RFC2253 -ext subjectAltName,extendedKeyUsage)
		key=$(openssl pkey -in "$s-key.pem" -pubout)
		case $text in *"$key"*) echo "$text" ;; *) echo "the key does not fit" >&2; false ;; esac`, stem))
	var verdict Verdict
	for line := range strings.Lines(output) {
		line = strings.ReplaceAll(strings.TrimSpace(line), "IP Address:", "IP:")
		switch name, value, _ := strings.Cut(line, "="); {
		case name == "serial":
			verdict.Serial = value
		case name == "subject":
			verdict.Subject = value
		case strings.HasPrefix(line, "TLS Web"):
			verdict.Usages = line
		case strings.HasPrefix(line, "DNS:"), strings.HasPrefix(line, "IP:"):
			verdict.Names = strings.Split(line, ", ")
		}
	}
	return verdict
}

func newKey() crypto.Signer { return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// RequireNoKey looks for the pairs' private keys in text, and in any depth of base64 within it.
func RequireNoKey(t require.TestingT, text string, pairs ...Pair) {
	for _, pair := range pairs {
		require.NotContains(t, text, string(must(pair.Key.(*ecdsa.PrivateKey).Bytes())), "the key of %s is shown", pair.Cert.Subject)
	}
	for _, word := range base64Word.FindAllString(strings.NewReplacer("\n", "", `\n`, "").Replace(text), -1) {
		if decoded, err := base64.StdEncoding.DecodeString(word); err == nil {
			RequireNoKey(t, string(decoded), pairs...)
		}
	}
}

var base64Word = regexp.MustCompile(`[A-Za-z0-9+/]{40,}=*`)
