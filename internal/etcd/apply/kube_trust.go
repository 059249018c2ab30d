package apply

import (
	"path/filepath"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// kubeTrust passes over files that cannot be read. Kubernetes' own survey reports those.
func kubeTrust(certDir string) (trust etcdplan.KubeTrust) {
	read := func(name string) []byte {
		data, _, _ := certstore.Read(filepath.Join(certDir, name))
		return data
	}
	for _, ca := range []kubeplan.CA{kubeplan.ClusterCA, kubeplan.FrontProxyCA} {
		certs, _ := pki.ParseCerts(read(kubeplan.CertFile(ca)))
		for _, cert := range certs {
			trust.Admits = append(trust.Admits, pki.CAIDOf(cert))
		}
	}
	for _, key := range pki.ParsePublicKeys(read(kubeplan.AccountPublicFile)) {
		trust.Admits = append(trust.Admits, pki.CAID(pki.KeyIDOf(key)))
	}
	if read(kubeplan.RotationFile) == nil {
		trust.Ledger = state.ParseLedger(string(read(kubeplan.LedgerFile)))
	}
	return trust
}
