package certstore

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// target is the file that a write to path replaces.
func (s *Store) target(path string) string {
	if _, err := os.Readlink(path); err != nil || !slices.Contains(s.Through, filepath.Base(path)) {
		return path
	}
	return Resolved(path)
}

// move renames a file of this directory onto the target of path.
func (s *Store) move(from, path string) error {
	target := s.target(path)
	err := os.Rename(from, target)
	if errors.Is(err, syscall.EXDEV) {
		err = s.moveAcross(from, target)
	}
	if err != nil || target == path {
		return err
	}
	return syncDir(filepath.Dir(target))
}

// moveAcross is a rename to another file system. No lock sweeps that directory, so the copy has a name that the next try reuses.
func (s *Store) moveAcross(from, to string) error {
	temp := filepath.Join(filepath.Dir(to), tempPrefix+filepath.Base(to))
	removeQuietly(temp)
	defer removeQuietly(temp)
	data, _, err := Read(from)
	if err == nil {
		err = s.like(filepath.Base(from), data, 0o600)(temp)
	}
	if err == nil {
		err = os.Rename(temp, to)
	}
	if err == nil {
		err = syncDir(filepath.Dir(to))
	}
	if err != nil {
		return err
	}
	return os.Remove(from)
}
