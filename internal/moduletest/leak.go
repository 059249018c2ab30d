package moduletest

import (
	"bytes"
	"compress/gzip"
	"crypto/x509"
	"encoding/base64"
	"io"
	"slices"
)

// ShowsKey looks for any private key, as PEM or DER, under any depth of the base64 and gzip in which modules pack their results.
func ShowsKey(data []byte) bool {
	if bytes.Contains(data, []byte("PRIVATE KEY-----")) || isKey(data) {
		return true
	}
	if reader, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
		unpacked, _ := io.ReadAll(reader)
		return ShowsKey(unpacked)
	}
	return slices.ContainsFunc(base64Word.FindAll(data, -1), func(word []byte) bool {
		decoded, _ := base64.StdEncoding.AppendDecode(nil, word)
		return ShowsKey(decoded)
	})
}

func isKey(der []byte) bool {
	_, pkcs1 := x509.ParsePKCS1PrivateKey(der)
	_, pkcs8 := x509.ParsePKCS8PrivateKey(der)
	_, sec1 := x509.ParseECPrivateKey(der)
	return pkcs1 == nil || pkcs8 == nil || sec1 == nil
}
