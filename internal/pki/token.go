package pki

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"strings"
)

var base64URL = base64.RawURLEncoding

// UnnamedKey stands for the key of a token that does not name it, as those from before Kubernetes 1.16.
const UnnamedKey KeyID = "unnamed"

// KeyIDOfKid converts the name that Kubernetes gives a token's key, which is the same hash in full.
func KeyIDOfKid(kid string) KeyID {
	sum, err := base64URL.DecodeString(kid)
	if err != nil || len(sum) != sha256.Size {
		return UnnamedKey
	}
	return KeyID(hex.EncodeToString(sum[:16]))
}

// TokenKey is the key that signed a JSON web token, or "" for anything else.
func TokenKey(token []byte) KeyID {
	parts := bytes.Split(bytes.TrimSpace(token), []byte("."))
	var header struct{ Alg, Kid string }
	decoded, err := base64URL.AppendDecode(nil, parts[0])
	if len(parts) != 3 || err != nil || json.Unmarshal(decoded, &header) != nil || header.Alg == "" {
		return ""
	}
	return KeyIDOfKid(header.Kid)
}

// SignToken makes a JSON web token as an API server would, with an RSA or ECDSA key.
func SignToken(key crypto.Signer, claims any) (string, error) {
	algorithm, hash := "RS256", crypto.SHA256
	curved, isECDSA := key.(*ecdsa.PrivateKey)
	if isECDSA {
		hash = map[int]crypto.Hash{256: crypto.SHA256, 384: crypto.SHA384, 521: crypto.SHA512}[curved.Params().BitSize]
		algorithm = fmt.Sprint("ES", 8*hash.Size())
	}
	payload, err := json.Marshal(claims)
	if err != nil {
		return "", err
	}
	signed := base64URL.EncodeToString(fmt.Appendf(nil, `{"alg":%q}`, algorithm)) + "." + base64URL.EncodeToString(payload)
	digest := hash.New()
	digest.Write([]byte(signed))
	if !isECDSA {
		signature, err := key.Sign(rand.Reader, digest.Sum(nil), hash)
		return signed + "." + base64URL.EncodeToString(signature), err
	}
	r, s, err := ecdsa.Sign(rand.Reader, curved, digest.Sum(nil))
	if err != nil {
		return "", err
	}
	size := (curved.Params().BitSize + 7) / 8
	return signed + "." + base64URL.EncodeToString(append(r.FillBytes(make([]byte, size)), s.FillBytes(make([]byte, size))...)), nil
}

// ParsePublicKeys returns the keys that an API server finds in a file such as sa.pub.
func ParsePublicKeys(data []byte) []crypto.PublicKey {
	var keys []crypto.PublicKey
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if key, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			keys = append(keys, key)
		} else if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			keys = append(keys, cert.PublicKey)
		} else if private, err := parseDER(block.Bytes); err == nil && strings.HasSuffix(block.Type, "PRIVATE KEY") {
			keys = append(keys, private.Public())
		}
	}
	return keys
}

// EncodePublicKey encodes a key as kubeadm does in sa.pub.
func EncodePublicKey(key crypto.PublicKey) ([]byte, error) {
	der, err := x509.MarshalPKIXPublicKey(key)
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}), err
}
