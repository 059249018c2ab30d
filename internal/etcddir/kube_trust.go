package etcddir

import (
	"path/filepath"

	"clustercerts/internal/certstore"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// kubeTrust passes over files that cannot be read. Kubernetes' own survey reports those.
func kubeTrust(certDir string) (trust etcdpki.KubeTrust) {
	read := func(name string) []byte {
		data, _, _ := certstore.Read(filepath.Join(certDir, name))
		return data
	}
	for _, ca := range []kubepki.CA{kubepki.ClusterCA, kubepki.FrontProxyCA} {
		certs, _ := pki.ParseCerts(read(kubepki.CertFile(ca)))
		for _, cert := range certs {
			trust.Admits = append(trust.Admits, pki.CAIDOf(cert))
		}
	}
	for _, key := range pki.ParsePublicKeys(read(kubepki.AccountPublicFile)) {
		trust.Admits = append(trust.Admits, pki.CAID(pki.KeyIDOf(key)))
	}
	if read(kubepki.RotationFile) == nil {
		trust.Ledger = state.ParseLedger(string(read(kubepki.LedgerFile)))
	}
	return trust
}
