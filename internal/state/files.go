// Package state holds what was observed on a host: files, ports and processes. No value in it holds a private key.
package state

import (
	"crypto/x509"
	"io/fs"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// File is what was observed of a path. No observation holds a private key.
type File struct {
	Path string `json:",omitempty"`
	// Exists is false for a dangling link too.
	Exists bool `json:",omitempty"`
	// Problem says why the content is unusable.
	Problem    string      `json:",omitempty"`
	Mode       fs.FileMode `json:",omitempty"`
	Link       string      `json:",omitempty"`
	HardLinked bool        `json:",omitempty"`
	Modified   time.Time   `json:",omitzero"`
}

// CertFile is a file of certificates.
type CertFile struct {
	File
	Certs pki.Certs `json:",omitempty"`
}

// KeyFile is a private key's file, known by its public half.
type KeyFile struct {
	File
	ID pki.KeyID `json:",omitempty"`
}

// Pair is a certificate with its key, and the new key that may be waiting beside it.
type Pair struct {
	Cert   CertFile
	Key    KeyFile
	Staged pki.KeyID `json:",omitempty"`
}

// Leaf is the pair's certificate, or nil.
func (p Pair) Leaf() *x509.Certificate { return p.Cert.Certs.Leaf() }

// Interrupted reports a run that ended between the certificate's rename and the key's.
func (p Pair) Interrupted() bool { return p.Staged.Fits(p.Leaf()) && !p.Key.ID.Fits(p.Leaf()) }

// HasKey reports whether the certificate's key is here, if only staged.
func (p Pair) HasKey() bool { return p.Key.ID.Fits(p.Leaf()) || p.Staged.Fits(p.Leaf()) }

// Works reports a pair that a server with these CAs would take.
func (p Pair) Works(cas pki.Certs, now time.Time) bool {
	return p.Key.ID.Fits(p.Leaf()) && pki.ValidAt(p.Leaf(), now) && !pki.WeaklySigned(p.Leaf()) && p.Cert.Certs.Issuer(cas) != nil
}

// SafeMode returns the mode without its unsafe bits. Others may read a key that
// is hard-linked, because the network plugin's tasks would set that back.
func (f File) SafeMode(secret bool) fs.FileMode {
	if secret && !f.HardLinked {
		return f.Mode &^ 0o027
	}
	return f.Mode &^ 0o022
}

// ChangedSince reports whether a file was written after a process started. The
// margin covers the 10 ms steps of start times; no program reads a file that early.
func ChangedSince(modified, started time.Time) bool {
	return !started.IsZero() && modified.After(started.Add(50*time.Millisecond))
}

func (p Pair) Holds(certs pki.Certs) bool {
	return p.Key.ID.Fits(p.Leaf()) && slices.EqualFunc(p.Cert.Certs, certs, (*x509.Certificate).Equal)
}
