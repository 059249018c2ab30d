// Package files changes the credentials of the host that it runs on, for etcd and Kubernetes alike:
// lock, make the request, judge what was signed, install it, and look again. Every step is safe to interrupt.
package files

import (
	"fmt"
	"io/fs"
	"path/filepath"

	"clustercerts/internal/files/certstore"
	"clustercerts/internal/kubeconfig"
)

// Executor holds the lock of each directory that it has touched, until Close.
type Executor struct {
	// Owner and the modes are for new files. One that exists keeps its own.
	Owner                  certstore.Owner
	PublicMode, SecretMode fs.FileMode
	// NoBackups is for kubeconfigs.
	NoBackups bool
	// Through are the names of the files that stay links.
	Through []string

	stores map[string]*certstore.Store
}

// Lock returns the directory, locked.
func (e *Executor) Lock(dir string) (*certstore.Store, error) {
	if !filepath.IsAbs(dir) {
		return nil, ChangedMeanwhile("a credential")
	}
	// A second lock on one directory, under another name, would wait for the first.
	for name, store := range e.stores {
		if name == dir || certstore.Same(name, dir) {
			return store, nil
		}
	}
	store, err := certstore.Open(dir, e.Owner)
	if err != nil {
		return nil, err
	}
	if e.stores == nil {
		e.stores = map[string]*certstore.Store{}
	}
	e.stores[dir] = store
	return store, nil
}

// Edit runs edit with the file's directory locked.
func (e *Executor) Edit(path string, edit func(store *certstore.Store, name string) error) error {
	store, err := e.Lock(filepath.Dir(path))
	if err != nil {
		return err
	}
	store.Through = e.Through
	return edit(store, filepath.Base(path))
}

// Close releases the locks.
func (e *Executor) Close() {
	for _, store := range e.stores {
		store.Close()
	}
	e.stores = nil
}

// ChangedMeanwhile is the error for a file that is no longer what the plan saw.
func ChangedMeanwhile(what string) error {
	return fmt.Errorf("%s changed during this run\nhint: run again", what)
}

// EditKubeconfig follows a link: people keep their kubeconfig elsewhere on purpose. A nil open parses the file.
func (e *Executor) EditKubeconfig(path string, open func() (*kubeconfig.File, error), edit func(*kubeconfig.File) error) error {
	path = certstore.Resolved(path)
	return e.Edit(path, func(store *certstore.Store, name string) error {
		data, _, err := certstore.Read(path)
		if err != nil {
			return err
		}
		if open == nil {
			open = func() (*kubeconfig.File, error) { return kubeconfig.Parse(data) }
		}
		file, err := open()
		if err != nil {
			return ChangedMeanwhile(path)
		}
		if err := edit(file); err != nil {
			return err
		}
		if data, err = file.Bytes(); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if e.NoBackups {
			return store.Overwrite(name, data, e.SecretMode)
		}
		return store.Write(name, data, e.SecretMode)
	})
}
