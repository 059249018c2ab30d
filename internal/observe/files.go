// Package observe gathers what is on a host into the values that the planners judge.
// It only reads: it takes no lock and leaves nothing behind.
package observe

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"syscall"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// File observes a path and returns its content.
func File(path string) (state.File, []byte, error) {
	file := state.File{Path: path}
	file.Link, _ = os.Readlink(path)
	data, info, err := certstore.Read(path)
	if info == nil || err != nil {
		return file, nil, err
	}
	file.Exists, file.Mode, file.Modified = true, info.Mode().Perm(), info.ModTime()
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		file.HardLinked = stat.Nlink > 1
	}
	return file, data, nil
}

// Cert observes a leaf's file.
func Cert(path string) (state.CertFile, error) { return certFile(path, pki.ParseCerts) }

// Bundle observes a CA file.
func Bundle(path string) (state.CertFile, error) { return certFile(path, pki.ParseBundle) }

func certFile(path string, parse func([]byte) (pki.Certs, error)) (state.CertFile, error) {
	file, data, err := File(path)
	if !file.Exists {
		return state.CertFile{File: file}, err
	}
	certs, err := parse(data)
	if errors.Is(err, pki.ErrTooMany) {
		return state.CertFile{}, fmt.Errorf("%s holds %w\nhint: remove those that etcd does not need", path, err)
	}
	if err != nil {
		file.Problem = err.Error()
	}
	return state.CertFile{File: file, Certs: certs}, nil
}

// Key observes a private key's file.
func Key(path string) (state.KeyFile, error) {
	file, data, err := File(path)
	if !file.Exists {
		return state.KeyFile{File: file}, err
	}
	key, unusable := pki.ParseKey(data)
	if unusable != nil {
		file.Problem = unusable.Error()
		return state.KeyFile{File: file}, nil //nolint:nilerr // An unusable key is an observation.
	}
	return state.KeyFile{File: file, ID: pki.KeyIDOf(key.Public())}, nil
}

// Pair observes a certificate, its key and any staged key.
func Pair(certPath, keyPath string) (state.Pair, error) {
	cert, certErr := Cert(certPath)
	key, keyErr := Key(keyPath)
	staged, stagedErr := Key(certstore.Staged(keyPath))
	return state.Pair{Cert: cert, Key: key, Staged: staged.ID}, cmp.Or(certErr, keyErr, stagedErr)
}

// Directory observes a directory, following a link to it.
func Directory(path string) state.File {
	info, err := os.Stat(path)
	if err != nil {
		return state.File{Path: path}
	}
	return state.File{Path: path, Exists: true, Mode: info.Mode().Perm(), Modified: info.ModTime()}
}

// Former returns the certificates in a file's backups, the oldest first. It passes over those that cannot be read.
func Former(dir, name string) (certs pki.Certs) {
	for _, path := range certstore.Backups(name, dir) {
		backup, _ := Cert(path)
		certs = append(certs, backup.Certs...)
	}
	return certs.Unique()
}
