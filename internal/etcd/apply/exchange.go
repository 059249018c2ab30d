package apply

import (
	"cmp"
	"crypto/x509"
	"path/filepath"
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/finding"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
)

// KeyFiles are where a directory may have a CA's key.
func KeyFiles(dir string) []string {
	current, next := filepath.Join(dir, etcdplan.CAKeyFile), filepath.Join(dir, etcdplan.NextCAKeyFile)
	return []string{current, certstore.Staged(current), next, certstore.Staged(next)}
}

// BatchFor is what the orders need of the member that has the CA's key in dir.
func BatchFor(dir string, orders ...etcdplan.Order) signer.Batch {
	batch := signer.Batch{KeyFiles: KeyFiles(dir)}
	for _, order := range orders {
		for _, change := range order.Changes {
			switch ca, leaf := order.NeedsKeyOf(change), order.Wanted.Leaves[change.Kind]; {
			case ca == nil:
			case change.Action == etcdplan.IssueLeaf:
				issue := rules.Issue{Identity: leaf.Identity, Holder: leaf.Holder}
				batch.Add(signer.Order{Host: order.Host.Name, Name: string(change.Kind), Issue: issue}, ca)
				batch.Now = order.Wanted.Now
			default:
				batch.Grant(order.Host.Name, pki.KeyIDOf(ca.PublicKey))
			}
		}
	}
	return batch
}

// OwnCA is the CA whose key is in dir.
func OwnCA(dir string) (*x509.Certificate, error) {
	ca, err := observe.Pair(filepath.Join(dir, etcdplan.CAFile), filepath.Join(dir, etcdplan.CAKeyFile))
	index := slices.IndexFunc(ca.Cert.Certs, ca.Key.ID.Fits)
	if err != nil || index < 0 {
		lost := finding.Refuse(finding.CAKeyLost, "run this on a member that has both", "%s holds no CA together with its key", dir)
		return nil, cmp.Or(err, lost)
	}
	return ca.Cert.Certs[index], nil
}
