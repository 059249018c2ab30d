package moduletest

import (
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"clustercerts/internal/ansible"
)

func TestAKeyIsFoundHoweverAReplyPacksIt(t *testing.T) {
	ca := NewCA()
	var zipped bytes.Buffer
	writer := gzip.NewWriter(&zipped)
	must(writer.Write(ca.KeyPEM()))
	require.NoError(t, writer.Close())
	reply := func(value any) Reply {
		return parse(must(json.Marshal(map[string]any{"payload": ansible.Pack(ansible.Pack(value))})))
	}

	for name, value := range map[string]any{
		"PEM": string(ca.KeyPEM()), "DER": must(x509.MarshalPKCS8PrivateKey(ca.Key)), "gzip": zipped.Bytes(),
	} {
		require.Equal(t, "the reply shows a private key", reply(value).Msg, name)
	}
	reply([][]byte{ca.PEM(), ca.Cert.Raw}).OK(t)
}
