package handshake

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"time"

	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// TrialUser is the name in a trial credential. It is bound to no role.
const TrialUser = "clustercerts-trial"

// TrialLogin is a client's pair from the CA, which lasts minutes and exists only in memory. The chain follows its leaf.
func TrialLogin(ca pki.CA, commonName string, chain pki.Certs) (tls.Certificate, error) {
	key, err := pki.NewKey(pki.KeySpec{Type: "ecdsa"})
	if err != nil {
		return tls.Certificate{}, err
	}
	identity := pki.Identity{CommonName: commonName, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, Validity: pki.Backdate}
	leaf, err := ca.Issue(identity, key.Public(), time.Now())
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.Certificate{Certificate: append(pki.Certs{leaf}, chain...).DER(), PrivateKey: key}, nil
}

// Admits reports whether the port lets the login in, whatever certificate it serves itself.
func Admits(ctx context.Context, endpoint state.Endpoint, login tls.Certificate) (bool, error) {
	result := connect(ctx, endpoint, login, nil)
	if result.Verdict == Unreachable || len(result.Served) == 0 {
		return false, result.Err
	}
	return result.Verdict != Rejected, nil
}
