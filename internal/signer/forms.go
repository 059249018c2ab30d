package signer

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
)

// signedData is the object identifier with which PKCS #7 begins.
var signedData = []byte{0x06, 0x09, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x0d, 0x01, 0x07, 0x02}

// otherForm says what an answer is that holds no PEM certificates, and how to convert it.
// It goes by the content, because Windows labels PKCS #7 as a certificate.
func otherForm(answer []byte) (what, convert string) {
	block, _ := pem.Decode(bytes.TrimPrefix(answer, []byte("\ufeff")))
	isPKCS7 := func(der []byte) bool { return bytes.Contains(der[:min(len(der), 20)], signedData) }
	_, notDER := x509.ParseCertificate(answer)
	switch {
	case block != nil && isPKCS7(block.Bytes):
		return "PKCS #7", "openssl pkcs7 -print_certs"
	case isPKCS7(answer):
		return "PKCS #7 in DER", "openssl pkcs7 -inform DER -print_certs"
	case notDER == nil:
		return "DER", "openssl x509 -inform DER"
	case bytes.HasPrefix(answer, []byte{0xff, 0xfe}):
		return "UTF-16", "iconv -f UTF-16 -t UTF-8"
	case bytes.HasPrefix(answer, []byte("MII")):
		return "bare base64", "base64 -di | openssl x509 -inform DER"
	default:
		return "", ""
	}
}
