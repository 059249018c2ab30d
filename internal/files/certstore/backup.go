package certstore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// BackupDir holds what was replaced, as <name>@<UTC time>, readable by root alone.
	BackupDir = ".clustercerts-backup"
	// BackupsKept is how many versions of each file it holds.
	BackupsKept = 5
)

// Backups lists the kept versions of the files in the directories whose names match the pattern, each file's oldest first.
// Only root sees any.
func Backups(pattern string, dirs ...string) (all []string) {
	for _, dir := range dirs {
		all = append(all, matching(filepath.Join(dir, BackupDir), pattern+"@*")...)
	}
	return all
}

func (s *Store) backUp(name string) error {
	if slices.Contains(s.NoBackup, name) {
		return nil
	}
	if _, err := os.Readlink(s.Path(name)); err == nil && s.target(s.Path(name)) == s.Path(name) {
		return nil // Replacing a link leaves its content where it is.
	}
	data, info, err := Read(s.Path(name))
	if info == nil || err != nil {
		return err
	}
	dir, err := s.backupDir()
	if err != nil {
		return err
	}
	versions := Backups(name, s.dir)
	// Retries of a failing write must not push older versions out.
	if len(versions) > 0 {
		if newest, _, err := Read(versions[len(versions)-1]); err == nil && bytes.Equal(newest, data) {
			return nil
		}
	}
	temp := s.tempPath()
	defer removeQuietly(temp)
	if err := writeNew(temp, data, func(file *os.File) error { return file.Chmod(0o600) }); err != nil {
		return err
	}
	if err := os.Rename(temp, filepath.Join(dir, name+"@"+time.Now().UTC().Format("20060102T150405.000000Z"))); err != nil {
		return err
	}
	for _, version := range versions[:max(0, len(versions)-(BackupsKept-1))] {
		if err := os.Remove(version); err != nil {
			return err
		}
	}
	return syncDir(dir)
}

func (s *Store) backupDir() (string, error) {
	dir := s.Path(BackupDir)
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return "", err
	}
	if !info.IsDir() {
		return "", fmt.Errorf("%s is not a directory\nhint: move it away", dir)
	}
	// Older Kubespray changes the owner of everything below the certificate directory.
	return dir, errors.Join(os.Lchown(dir, os.Geteuid(), os.Getegid()), os.Chmod(dir, 0o700)) //nolint:gosec // A directory.
}

// DiscardBackups deletes every kept version of a file.
func (s *Store) DiscardBackups(name string) error {
	dir, err := s.backupDir()
	if err != nil {
		return err
	}
	for _, version := range Backups(name, s.dir) {
		err = errors.Join(err, os.Remove(version))
	}
	return errors.Join(err, syncDir(dir))
}
