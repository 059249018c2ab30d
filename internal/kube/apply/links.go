package apply

import (
	"path/filepath"

	"clustercerts/internal/files/certstore"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

// ownLinks names those of a pair's files that are links to be written through, since an operator keeps them elsewhere on purpose.
// A link to someone else's certificate, or to a file that something else of the cluster's uses too, is replaced instead.
func ownLinks(seen kubeplan.Host, name string) (names []string) {
	pair := seen.Credentials[name]
	if pair.Config != nil || pair.Cert.Link+pair.Key.Link == "" || pair.Cert.Certs.Issuer(seen.Editions(seen.Kind(name).CA)) == nil {
		return nil
	}
	users := map[string]int{}
	count := func(pair state.Pair) {
		users[certstore.Resolved(pair.Cert.Path)]++
		users[certstore.Resolved(pair.Key.Path)]++
	}
	for _, other := range seen.Credentials {
		count(other.Pair)
	}
	for _, ca := range seen.Authorities {
		count(ca)
	}
	for _, file := range []state.File{pair.Cert.File, pair.Key.File} {
		if file.Link != "" && users[certstore.Resolved(file.Path)] == 1 {
			names = append(names, filepath.Base(file.Path))
		}
	}
	return names
}
