package timer

import (
	"bytes"
	"errors"
	"fmt"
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

// checkWritable predicts write, and changes nothing.
func checkWritable(path string) error {
	const mayWrite, proc, sysfs = 2, 0x9fa0, 0x62656572
	dir := filepath.Dir(path)
	_, err := os.Lstat(dir)
	for errors.Is(err, fs.ErrNotExist) {
		dir = filepath.Dir(dir)
		_, err = os.Lstat(dir)
	}
	// With the dot, a file or a dangling link in the directory's place is an error.
	var disk syscall.Statfs_t
	if err = syscall.Access(dir+"/.", mayWrite); err == nil {
		err = syscall.Statfs(dir, &disk)
	}
	switch info, absent := os.Lstat(path); {
	case err != nil:
		return fmt.Errorf("cannot write %s: %s: %w", path, dir, err)
	case disk.Type == proc || disk.Type == sysfs:
		return fmt.Errorf("cannot write %s: %s takes no new files", path, dir)
	case absent == nil && info.IsDir():
		return fmt.Errorf("cannot write %s: it is a directory", path)
	default:
		return nil
	}
}

// update writes the files that differ, and returns their paths.
func update(files []file, checkMode bool) (changed []string, err error) {
	for _, f := range files {
		if f.isCurrent() {
			continue
		}
		if err := checkWritable(f.path); err != nil {
			return changed, fmt.Errorf("%w\nhint: mend that, then run timer.yml again", err)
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
