package observe

import (
	"os"
	"path/filepath"
	"slices"

	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/state"
)

// asked dates Kubespray's request for a restart of the API server, and the files for which it makes one.
func asked(host kubeplan.Host) (files []state.File) {
	paths := []string{kubeplan.AskedFile}
	for _, n := range host.Named {
		switch dir := filepath.Dir(n.Path); {
		case n.Component != kubeplan.APIServer || !slices.Contains(kubeplan.AskingFlags, n.Option):
		case filepath.Base(dir) == "admission-controls": // Each plugin has a file of its own there.
			plugins, _ := filepath.Glob(filepath.Join(dir, "*.yaml"))
			paths = append(paths, plugins...)
		default:
			paths = append(paths, n.Path)
		}
	}
	for _, path := range paths {
		if info, err := os.Stat(path); err == nil {
			files = append(files, state.File{Path: path, Exists: true, Modified: info.ModTime()})
		}
	}
	return files
}
