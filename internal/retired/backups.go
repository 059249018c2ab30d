package retired

import (
	"maps"
	"path/filepath"
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/observe"
	"clustercerts/internal/pki"
)

// LiveBackups are the backups in etcd's directory that hold a key in use there, or what was once the next CA's.
// Kubernetes' rotation removes its own.
func LiveBackups(dir string) []string {
	inUse, _ := filepath.Glob(filepath.Join(dir, "*.pem"))
	live := observe.ReadKeyring(inUse...)
	return slices.DeleteFunc(certstore.Backups("*", dir), func(backup string) bool {
		held := slices.Collect(maps.Keys(observe.ReadKeyring(backup)))
		return original(backup) != etcdplan.NextCAKeyFile && !slices.ContainsFunc(held, func(key pki.KeyID) bool { return live[key] != nil })
	})
}
