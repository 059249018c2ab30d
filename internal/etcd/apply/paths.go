package apply

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/files/certstore"
	"clustercerts/internal/observe"
)

// resolve spells a path that leads into dir as a path in dir. Links among the leaves are followed, so that each pair has one name.
func resolve(dir, path string) string {
	if path == "" {
		return ""
	}
	for _, candidate := range []string{certstore.Resolved(path), path} {
		if certstore.Same(dir, filepath.Dir(candidate)) {
			if caFile := filepath.Join(dir, etcdplan.CAFile); certstore.Resolved(caFile) == certstore.Resolved(path) {
				return caFile
			}
			return filepath.Join(dir, filepath.Base(candidate))
		}
	}
	return filepath.Clean(path)
}

// Within returns the names of those paths that lead into dir.
func Within(dir string, paths []string) []string {
	var names []string
	for _, path := range paths {
		for _, spelling := range []string{path, resolve(dir, path)} {
			if filepath.Dir(spelling) == filepath.Clean(dir) {
				names = append(names, filepath.Base(spelling))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// place is the same for two inventory names that lead to one directory. Containers may share a kernel, but not a root.
func place(dir string) string {
	_, boot, _ := observe.File("/proc/sys/kernel/random/boot_id")
	var root syscall.Stat_t
	if len(boot) == 0 || syscall.Stat("/", &root) != nil {
		return ""
	}
	return fmt.Sprint(strings.TrimSpace(string(boot)), " ", root.Dev, " ", root.Ino, " ", certstore.Resolved(dir))
}
