package encryption

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/crypto/nacl/secretbox"
)

func TestAFileComesBackAsItWasRendered(t *testing.T) {
	ring := Keyring{}
	shape := Shape{
		{Resources: []string{"events"}, Keys: []Key{Plain}},
		{Resources: []string{"*.*"}, Keys: []Key{{"aescbc", "1", ring.Add(NewSecret())}, {Secretbox, "a: b", ring.Add(NewSecret())}, Plain}},
	}
	text, err := shape.Render(ring)
	require.NoError(t, err)

	parsed, secrets, err := Parse(text)

	require.NoError(t, err)
	assert.Equal(t, shape, parsed)
	assert.Equal(t, ring, secrets)
	assert.Equal(t, Plain, parsed.KeysOf("events")[0])
	assert.Equal(t, "aescbc", parsed.KeysOf("deployments.apps")[0].Provider)
	_, err = shape.Render(Keyring{})
	assert.ErrorContains(t, err, "does not have")
}

func TestADamagedFileIsNotQuoted(t *testing.T) {
	secret := base64.StdEncoding.EncodeToString(NewSecret())
	head := "resources:\n- resources: [secrets]\n  providers:\n"
	tooShort := head + "  - secretbox: {keys: [{secret: " + secret[:32] + "}]}"
	for _, text := range []string{"", head, head + "  - secretbox: " + secret, tooShort} {
		_, _, err := Parse([]byte(text))
		assert.Equal(t, ErrDamaged, err, text)
	}
}

func TestTheKeyringKeepsWhatAnOperatorAdded(t *testing.T) {
	theirs, ring := NewSecret(), Keyring{}
	ring.Add(NewSecret())
	text := ring.AppendTo([]byte("# from the safe\n"+base64.StdEncoding.EncodeToString(theirs)), time.Now())

	assert.Equal(t, text, ring.AppendTo(text, time.Now().Add(time.Hour)))
	ring.Add(theirs)
	assert.Equal(t, ring, ReadKeyring(text))
}

// One wrong key in 256 passes the padding check of aescbc.
func TestOnlyItsOwnKeyOpensAValue(t *testing.T) {
	secret, path, wrong := NewSecret(), []byte("/registry/secrets/a/b"), Keyring{}
	for range 3000 {
		wrong.Add(NewSecret())
	}
	var nonce [24]byte
	_, _ = rand.Read(nonce[:])
	object := append([]byte("k8s\x00an object:::"), bytes.Repeat([]byte{16}, 16)...)
	block, _ := aes.NewCipher(secret)
	gcm, _ := cipher.NewGCM(block)
	chained := append(bytes.Clone(nonce[:16]), object...)
	cipher.NewCBCEncrypter(block, nonce[:16]).CryptBlocks(chained[16:], object)
	for provider, sealed := range map[string][]byte{
		Secretbox: secretbox.Seal(bytes.Clone(nonce[:]), object, &nonce, (*[32]byte)(secret)),
		"aesgcm":  gcm.Seal(bytes.Clone(nonce[:12]), nonce[:12], object, path),
		"aescbc":  chained,
	} {
		value, right := append([]byte("k8s:enc:"+provider+":v1:name:"), sealed...), Keyring{}
		assert.Equal(t, Key{provider, "name", right.Add(secret)}, right.KeyOf(path, value))
		assert.True(t, wrong.KeyOf(path, value).IsLost(), provider)
		assert.True(t, right.KeyOf(path, value[:30]).IsLost(), provider)
	}
	assert.Equal(t, Plain, wrong.KeyOf(path, object))
}

func TestWhatAPathInEtcdStandsFor(t *testing.T) {
	for path, want := range map[string]Object{
		"secrets/default/a":        {Resource: "secrets", Dir: "secrets/", Name: "default/a"},
		"minions/n1":               {Resource: "nodes", Dir: "minions/", Name: "n1"},
		"services/specs/default/a": {Resource: "services", Dir: "services/specs/", Name: "default/a"},
		"ingress/default/a":        {Resource: "ingresses.networking.k8s.io", Dir: "ingress/", Name: "default/a"},
		"example.test/things/a":    {Resource: "things.example.test", Dir: "example.test/things/", Name: "a"},
		"masterleases/192.0.2.1":   {Resource: "masterleases.k8s.io", Dir: "masterleases/", Name: "192.0.2.1", IsInternal: true},
	} {
		assert.Equal(t, want, ObjectAt(path))
	}
}

func TestResourcesWithWhichAnAPIServerWouldNotStart(t *testing.T) {
	for _, list := range [][]string{nil, {"*"}, {"Secrets"}, {"a.*"}, {"secrets", "secrets"}, {"secrets", "*."}, {"events.events.k8s.io"}} {
		require.Error(t, CheckResources(list), list)
	}
	assert.NoError(t, CheckResources([]string{"secrets", "*.apps", "things.example.test"}))
}
