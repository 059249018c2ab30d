package pki_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"clustercerts/internal/pki"
)

func TestASpliceKeepsEveryByteThatIsNotReplaced(t *testing.T) {
	var certs pki.Certs
	var keys [][]byte
	for range 3 {
		ca, err := pki.NewCA("ca", pki.KeySpec{Type: "ecdsa"}, time.Hour, time.Now())
		require.NoError(t, err)
		key, err := pki.EncodeKey(ca.Key)
		require.NoError(t, err)
		certs, keys = append(certs, ca.Cert), append(keys, key)
	}
	old, next, theirs := string(certs[:1].PEM()), string(certs[1:2].PEM()), strings.ReplaceAll(string(certs[2:].PEM()), "\n", "\r\n")
	file := func(parts ...string) []byte { return []byte(strings.Join(parts, "")) }

	assert.Equal(t, file("# ours\n", next, "# staff\r\n", theirs, "# end"),
		pki.SpliceCerts(file("# ours\n", old, "# staff\r\n", theirs, "# end"), certs[1:]))
	assert.Equal(t, file(theirs, old, next), pki.SpliceCerts(file(theirs, strings.TrimSpace(old)), pki.Certs{certs[2], certs[0], certs[1]}))
	assert.Equal(t, file(old, string(keys[1])), pki.SpliceKey(file(old, string(keys[0])), keys[1]))
}
