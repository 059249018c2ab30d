package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/youmark/pkcs8"
)

// KeyID identifies a key pair by its public half. It is "" for no key.
type KeyID string

// KeyIDOf hashes a public key.
func KeyIDOf(public crypto.PublicKey) KeyID {
	der, err := x509.MarshalPKIXPublicKey(public)
	if err != nil {
		return ""
	}
	sum := sha256.Sum256(der)
	return KeyID(hex.EncodeToString(sum[:16]))
}

// Fits reports whether cert is for this key.
func (id KeyID) Fits(cert *x509.Certificate) bool {
	return id != "" && cert != nil && id == KeyIDOf(cert.PublicKey)
}

// KeySpec says what kind of key to make.
type KeySpec struct {
	// Type is "rsa" or "ecdsa".
	Type string
	// Bits is the RSA size. ECDSA uses P-256, or P-384 for 384.
	Bits int
}

// String is what KeyType says of such a key.
func (s KeySpec) String() string {
	switch {
	case s.Type != "ecdsa":
		return fmt.Sprintf("RSA-%d", s.Bits)
	case s.Bits == 384:
		return "ECDSA-P384"
	default:
		return "ECDSA-P256"
	}
}

// Describes reports whether NewKey would make a key of this one's type and size.
func (s KeySpec) Describes(public crypto.PublicKey) bool {
	return KeyType(public) == s.String()
}

// SpecOf is the kind of the first certificate's key that NewKey can make, or else the fallback. A certificate may be nil.
func SpecOf(fallback KeySpec, certs ...*x509.Certificate) KeySpec {
	for _, cert := range slices.DeleteFunc(slices.Clone(certs), func(c *x509.Certificate) bool { return c == nil }) {
		switch key := cert.PublicKey.(type) {
		case *rsa.PublicKey:
			return KeySpec{Type: "rsa", Bits: max(key.N.BitLen(), 2048)}
		case *ecdsa.PublicKey:
			return KeySpec{Type: "ecdsa", Bits: min(key.Params().BitSize, 384)}
		}
	}
	return fallback
}

// NewKey makes a key.
func NewKey(spec KeySpec) (crypto.Signer, error) {
	switch {
	case spec.Type != "ecdsa":
		return rsa.GenerateKey(rand.Reader, spec.Bits)
	case spec.Bits == 384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	default:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
}

// KeyType names a public key's algorithm and size, such as RSA-2048.
func KeyType(public crypto.PublicKey) string {
	switch key := public.(type) {
	case *rsa.PublicKey:
		return fmt.Sprintf("RSA-%d", key.N.BitLen())
	case *ecdsa.PublicKey:
		return "ECDSA-" + strings.ReplaceAll(key.Params().Name, "-", "")
	case ed25519.PublicKey:
		return "Ed25519"
	default:
		return "unknown"
	}
}

// EncodeKey encodes a key as unencrypted PKCS#8.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParseKey returns the first private key in PEM data. No error quotes the data.
func ParseKey(data []byte) (crypto.Signer, error) { return ParseEncryptedKey(data, "") }

// ParseEncryptedKey is ParseKey for a key that may have a passphrase.
func ParseEncryptedKey(data []byte, passphrase string) (crypto.Signer, error) {
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if block.Type != "ENCRYPTED PRIVATE KEY" && block.Headers["DEK-Info"] == "" {
			return parseDER(block.Bytes)
		}
		if passphrase == "" {
			return nil, errors.New("the key is encrypted and there is no passphrase")
		}
		key, err := decrypt(block, []byte(passphrase))
		if err != nil {
			return nil, errors.New("the passphrase is wrong, or the key's cipher is not supported")
		}
		return key, nil
	}
	return nil, errors.New("it holds no PEM private key")
}

func decrypt(block *pem.Block, passphrase []byte) (key crypto.Signer, err error) {
	// pkcs8 panics on a ciphertext or IV of the wrong length.
	defer func() {
		if recover() != nil {
			key, err = nil, errDamagedKey
		}
	}()
	if block.Type == "ENCRYPTED PRIVATE KEY" {
		return usable(pkcs8.ParsePKCS8PrivateKey(block.Bytes, passphrase))
	}
	der, err := x509.DecryptPEMBlock(block, passphrase) //nolint:staticcheck // Older OpenSSL wrote CA keys this way.
	if err != nil {
		return nil, err
	}
	return parseDER(der)
}

var errDamagedKey = errors.New("its private key is damaged or of an unsupported kind")

func parseDER(der []byte) (crypto.Signer, error) {
	if key, err := x509.ParsePKCS1PrivateKey(der); err == nil {
		return usable(key, nil)
	}
	if key, err := x509.ParseECPrivateKey(der); err == nil {
		return usable(key, nil)
	}
	return usable(x509.ParsePKCS8PrivateKey(der))
}

func usable(key any, err error) (crypto.Signer, error) {
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, errDamagedKey
	}
	if tooShort(signer.Public()) {
		return nil, errors.New("its key is too short for TLS")
	}
	return signer, nil
}

func tooShort(public crypto.PublicKey) bool {
	switch key := public.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() < 1024
	case *ecdsa.PublicKey:
		return key.Params().BitSize < 256
	default:
		return false
	}
}
