// Package certstore reads and durably changes the files of one certificate directory.
//
// Every change is a rename of a complete, synced file, made under a lock, after
// a backup. A new key waits under its staged name until its certificate is in
// place, so a run that is killed leaves either the old pair, or a certificate
// whose key is staged. There is no journal: the next run sees that and finishes.
package certstore

import (
	"cmp"
	"crypto"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"clustercerts/internal/pki"
)

// MaxFileSize bounds every file that is read.
const MaxFileSize = 1 << 20

const (
	tempPrefix   = ".clustercerts-tmp-"
	stagedPrefix = ".clustercerts-staged-"
)

// Staged is the path at which the new key for path waits for its certificate.
func Staged(path string) string {
	return filepath.Join(filepath.Dir(path), stagedPrefix+filepath.Base(path))
}

// Read returns a file's content and information, following links. For a file
// that is absent both are nil. A file that exists but cannot be read is an
// error, never "absent", or a failing disk would get its CA replaced.
func Read(path string) ([]byte, fs.FileInfo, error) {
	// O_NONBLOCK keeps a FIFO from hanging the open.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ELOOP) {
		return nil, nil, nil
	}
	if err != nil {
		return nil, nil, explain(err)
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%s is not a regular file\nhint: move it away", path)
	}
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return nil, nil, fmt.Errorf("%s exceeds the limit of %d MiB\nhint: move it away", path, MaxFileSize>>20)
	}
	return data, info, err
}

// Key returns nil for a key that is absent or unusable.
func Key(path string) (crypto.Signer, error) {
	data, _, err := Read(path)
	key, _ := pki.ParseKey(data)
	return key, err
}

// Exists is true for a dangling link too.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// Same reports whether two paths lead to one file.
func Same(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// Resolved is the path without its links, if it exists.
func Resolved(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	return cmp.Or(target, filepath.Clean(path))
}

// List returns the names in dir, which may be absent.
func List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, explain(err)
}

// Temporary returns the paths of the temporary files in dir. They are those of a killed run, unless one is at work now.
func Temporary(dir string) []string { return matching(dir, tempPrefix+"*") }

// matching is filepath.Glob for a directory whose own name is no pattern.
func matching(dir, pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), pattern)
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	return paths
}

// IsLeftover reports whether name is a temporary file or a staged key.
func IsLeftover(name string) bool {
	return strings.HasPrefix(name, tempPrefix) || strings.HasPrefix(name, stagedPrefix)
}

func explain(err error) error {
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w\nhint: run as root, which in Ansible is --become", err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EROFS), errors.Is(err, syscall.EDQUOT):
		return fmt.Errorf("%w\nhint: make room or make the disk writable, then run again", err)
	default:
		return err
	}
}
