package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/nacl/secretbox"

	"clustercerts/internal/pki"
)

// Keyring holds secrets. It stays on its host.
type Keyring map[pki.KeyID][]byte

// Add returns the secret's ID.
func (r Keyring) Add(secret []byte) pki.KeyID {
	id := pki.KeyID(fmt.Sprintf("%.16x", sha256.Sum256(append([]byte("clustercerts encryption key "), secret...))))
	r[id] = secret
	return id
}

// NewSecret has only letters and digits, since Kubespray reads it back as text. That leaves 190 bits.
func NewSecret() []byte {
	var secret []byte
	for len(secret) < 32 {
		var random [1]byte
		_, _ = rand.Read(random[:]) // It never fails.
		if c := random[0]; c >= '0' && c <= '9' || c >= 'A' && c <= 'Z' || c >= 'a' && c <= 'z' {
			secret = append(secret, c)
		}
	}
	return secret
}

// ReadKeyring has the secrets of an EncryptionConfiguration, or of a keyring's file, in which each line begins with one in base64.
func ReadKeyring(data []byte) Keyring {
	if _, ring, err := Parse(data); err == nil {
		return ring
	}
	ring := Keyring{}
	for line := range strings.Lines(string(data)) {
		secret, err := base64.StdEncoding.DecodeString(append(strings.Fields(line), "")[0])
		if err == nil && slices.Contains([]int{16, 24, 32}, len(secret)) {
			ring.Add(secret)
		}
	}
	return ring
}

// AppendTo adds to a keyring's file the secrets that it lacks.
func (r Keyring) AppendTo(data []byte, now time.Time) []byte {
	if len(data) == 0 {
		data = []byte("# Keys for encryption at rest. A snapshot of etcd needs the one that was in use when it was taken.")
	}
	held := ReadKeyring(data)
	data = append(bytes.Clone(bytes.TrimRight(data, "\n")), '\n')
	for _, id := range slices.Sorted(maps.Keys(r)) {
		if held[id] == nil {
			data = fmt.Appendf(data, "%s # %.8s, here since %s\n", base64.StdEncoding.EncodeToString(r[id]), id, pki.Date(now))
		}
	}
	return data
}

// KeyOf finds the key of the value that etcd has at a path. It tries every secret, whatever the name in the value.
func (r Keyring) KeyOf(path, value []byte) Key {
	parts := bytes.SplitN(value, []byte(":"), 6)
	if !bytes.HasPrefix(value, []byte("k8s:enc:")) || len(parts) < 6 {
		return Plain
	}
	key := Key{Provider: string(parts[2]), Name: string(parts[4])}
	for id, secret := range r {
		if opens(key.Provider, secret, path, parts[5]) {
			key.ID = id
			break
		}
	}
	return key
}

func opens(provider string, secret, path, sealed []byte) bool {
	const nonceSize, gcmNonceSize = 24, 12
	block, err := aes.NewCipher(secret)
	switch {
	case err != nil:
		return false
	case provider == Secretbox && len(secret) == 32 && len(sealed) > nonceSize:
		_, opened := secretbox.Open(nil, sealed[nonceSize:], (*[nonceSize]byte)(sealed), (*[32]byte)(secret))
		return opened
	case provider == "aesgcm" && len(sealed) > gcmNonceSize:
		gcm, _ := cipher.NewGCM(block)
		_, err := gcm.Open(nil, sealed[:gcmNonceSize], sealed[gcmNonceSize:], path)
		return err == nil
	case provider == "aescbc" && len(sealed) > aes.BlockSize && len(sealed)%aes.BlockSize == 0:
		plain := make([]byte, len(sealed)-aes.BlockSize)
		cipher.NewCBCDecrypter(block, sealed[:aes.BlockSize]).CryptBlocks(plain, sealed[aes.BlockSize:])
		return isPaddedObject(plain)
	default:
		return false
	}
}

// isPaddedObject asks for protobuf, CBOR or JSON, since one wrong key in 256 passes CBC's own check.
func isPaddedObject(plain []byte) bool {
	size := plain[len(plain)-1]
	object, padded := bytes.CutSuffix(plain, bytes.Repeat([]byte{size}, int(size)))
	return padded && size > 0 && size <= aes.BlockSize &&
		(bytes.HasPrefix(object, []byte("k8s\x00")) || bytes.HasPrefix(object, []byte("\xd9\xd9\xf7")) || json.Valid(object))
}
