package timer

import (
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"clustercerts/internal/files/certstore"
)

// file is one of the timer's own. Unlike a certificate it gets no backup, and is not history.
type file struct {
	path    string
	content []byte
	mode    fs.FileMode
}

func (f file) isCurrent() bool {
	info, err := os.Stat(f.path)
	if err != nil || info.Mode().Perm() != f.mode || info.Size() != int64(len(f.content)) {
		return false
	}
	content, err := os.ReadFile(f.path)
	return err == nil && bytes.Equal(content, f.content)
}

func (f file) write() error { return certstore.Replace(f.path, f.content, f.mode) }

// update writes the files that differ, and returns their paths.
func update(files []file, checkMode bool) (changed []string, err error) {
	for _, f := range files {
		if f.isCurrent() {
			continue
		}
		if changed = append(changed, f.path); !checkMode {
			if err := f.write(); err != nil {
				return changed, err
			}
		}
	}
	return changed, nil
}

// exposed lists the directories through which another user could replace the program that root runs.
func (h Home) exposed() []string {
	var dirs []string
	for _, written := range upFrom(string(h)) {
		if resolved, err := filepath.EvalSymlinks(written); err == nil {
			dirs = append(dirs, upFrom(resolved)...)
		}
	}
	slices.Sort(dirs)
	return slices.DeleteFunc(slices.Compact(dirs), func(dir string) bool {
		var stat syscall.Stat_t
		return syscall.Stat(dir, &stat) != nil || stat.Uid == 0 && (stat.Mode&0o022 == 0 || stat.Mode&syscall.S_ISVTX != 0)
	})
}

func upFrom(dir string) (dirs []string) {
	for ; dir != "/"; dir = filepath.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}

// programAndSettings has the program first: a newer one reads older settings, but not the other way round.
func (h Home) programAndSettings(settings Settings) ([]file, error) {
	self, err := os.ReadFile("/proc/self/exe")
	return []file{{h.path(programFile), self, 0o700}, {h.path(settingsFile), settings.encode(), 0o600}}, err
}
