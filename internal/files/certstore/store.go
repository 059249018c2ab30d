package certstore

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

const lockWait = 60 * time.Second

// Store is a locked directory. Names are plain file names within it.
type Store struct {
	dir   string
	lock  *os.File
	owner Owner
	// Swept are the temporary files that Open removed.
	Swept []string
	// NoBackup are the names whose present content is not to be kept.
	NoBackup []string
	// Through are the names that stay links, if they are: their targets are replaced. Backups and staged keys remain here.
	Through []string
}

// Open locks dir, creating it if need be, and drops the temporary files of a
// killed run. New files will belong to owner.
func Open(dir string, owner Owner) (*Store, error) {
	if err := os.MkdirAll(filepath.Dir(filepath.Clean(dir)), 0o755); err != nil { //nolint:gosec // Parents hold no secret.
		return nil, explain(err)
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, explain(err)
	}
	// Locking the directory itself leaves no lock file behind.
	lock, err := os.Open(dir)
	if err != nil {
		return nil, explain(err)
	}
	store := &Store{dir: dir, lock: lock, owner: owner}
	if err := store.prepare(); err != nil {
		store.Close()
		return nil, explain(err)
	}
	return store, nil
}

func (s *Store) prepare() error {
	for deadline := time.Now().Add(lockWait); ; time.Sleep(20 * time.Millisecond) {
		err := syscall.Flock(int(s.lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			break
		}
		if !errors.Is(err, syscall.EWOULDBLOCK) || time.Now().After(deadline) {
			return fmt.Errorf("cannot lock %s: %w\nhint: wait for the other run to end", s.dir, err)
		}
	}
	names, err := List(s.dir)
	if err != nil {
		return err
	}
	// Going by emptiness also finishes a creation that was interrupted.
	if len(names) == 0 {
		return errors.Join(s.lock.Chown(s.owner.UID, s.owner.GID), syncDir(filepath.Dir(filepath.Clean(s.dir))))
	}
	for _, path := range Temporary(s.dir) {
		err, s.Swept = errors.Join(err, os.Remove(path)), append(s.Swept, filepath.Base(path))
	}
	return err
}

// Close releases the lock.
func (s *Store) Close() { _ = s.lock.Close() }

// Path is the full path of name. It cannot point outside the directory.
func (s *Store) Path(name string) string { return filepath.Join(s.dir, filepath.Base("/"+name)) }

// Write replaces or creates a file. An existing file keeps its owner, mode and
// label; a new one gets mode. A link is replaced, unless it is in Through.
func (s *Store) Write(name string, data []byte, mode fs.FileMode) error {
	return s.put(s.Path(name), s.like(name, data, mode), name)
}

// Overwrite is Write with no backup.
func (s *Store) Overwrite(name string, data []byte, mode fs.FileMode) error {
	return s.put(s.Path(name), s.like(name, data, mode))
}

// StageKey stores a new key for name, without touching the key in use.
func (s *Store) StageKey(name string, data []byte, mode fs.FileMode) error {
	return s.put(Staged(s.Path(name)), s.like(name, data, mode))
}

// WriteWithStagedKey installs a certificate and then its staged key. All that
// can run out of space comes first, so the two renames follow each other at once.
func (s *Store) WriteWithStagedKey(certName string, data []byte, mode fs.FileMode, keyName string) error {
	temp := s.tempPath()
	defer removeQuietly(temp)
	if err := s.like(certName, data, mode)(temp); err != nil {
		return explain(err)
	}
	if err := errors.Join(s.backUp(certName), s.backUp(keyName)); err != nil {
		return explain(err)
	}
	defer watch(s.target(s.Path(certName)))()
	if err := s.move(temp, s.Path(certName)); err != nil {
		return explain(err)
	}
	return s.rename(Staged(s.Path(keyName)), s.Path(keyName))
}

// CommitKey puts a staged key in place.
func (s *Store) CommitKey(name string) error {
	if err := s.backUp(name); err != nil {
		return explain(err)
	}
	return s.rename(Staged(s.Path(name)), s.Path(name))
}

// Symlink makes name a symbolic link to target.
func (s *Store) Symlink(name, target string) error {
	return s.put(s.Path(name), func(temp string) error { return os.Symlink(target, temp) }, name)
}

// HardLink makes name the same file as source, or a copy of it across file
// systems. It takes no backup: the source's own directory has that.
func (s *Store) HardLink(name, source string) error {
	return s.put(s.Path(name), func(temp string) error {
		if err := os.Link(Resolved(source), temp); !errors.Is(err, syscall.EXDEV) {
			return err
		}
		data, _, err := Read(source)
		return cmp.Or(err, s.like(name, data, 0o640)(temp))
	})
}

// Chmod sets a file's permissions; the name "." is the directory.
func (s *Store) Chmod(name string, mode fs.FileMode) error {
	defer watch(s.Path(name))()
	return explain(os.Chmod(s.Path(name), mode))
}

// Chown gives a file to the store's user; the name "." is the directory.
func (s *Store) Chown(name string) error { return explain(os.Lchown(s.Path(name), s.owner.UID, -1)) }

// Remove deletes a file after backing it up.
func (s *Store) Remove(name string) error {
	if err := s.backUp(name); err != nil {
		return explain(err)
	}
	return s.Discard(name)
}

// Discard deletes a file with no backup, for keys that should not be here at all.
func (s *Store) Discard(name string) error {
	defer watch(s.Path(name))()
	if err := os.Remove(s.Path(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return explain(err)
	}
	return s.lock.Sync()
}

// put has create make a whole file, backs the named ones up, and only then renames it to path.
func (s *Store) put(path string, create func(temp string) error, backedUp ...string) error {
	temp := s.tempPath()
	defer removeQuietly(temp)
	err := create(temp)
	for _, name := range backedUp {
		if err == nil {
			err = s.backUp(name)
		}
	}
	if err != nil {
		return explain(err)
	}
	return s.rename(temp, path)
}

func (s *Store) rename(from, to string) error {
	defer watch(s.target(to))()
	if err := s.move(from, to); err != nil {
		return explain(err)
	}
	return explain(s.lock.Sync())
}

func (s *Store) tempPath() string { return s.Path(tempPrefix + rand.Text()) }

// like writes a synced file that looks like the one of that name, if there is one.
func (s *Store) like(name string, data []byte, mode fs.FileMode) func(temp string) error {
	return func(temp string) error {
		return writeNew(temp, data, func(file *os.File) error { return inherit(file, s.Path(name), s.owner, mode) })
	}
}

// Replace is for a file that is no credential, so it takes no lock and no backup. Whoever runs or reads it never sees half of it.
func Replace(path string, data []byte, mode fs.FileMode) error {
	temp := filepath.Join(filepath.Dir(path), tempPrefix+rand.Text())
	defer removeQuietly(temp)
	err := os.MkdirAll(filepath.Dir(path), 0o755) //nolint:gosec // node_exporter is not root.
	if err = cmp.Or(err, writeNew(temp, data, func(file *os.File) error { return file.Chmod(mode) })); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

func writeNew(path string, data []byte, dress func(*os.File) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = dress(file)
	}
	if err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// removeQuietly is best effort: the next Open removes what it could not.
func removeQuietly(path string) { _ = os.Remove(path) }
