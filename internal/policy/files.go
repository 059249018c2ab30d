package policy

import (
	"crypto/x509"
	"io/fs"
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

// hasKey reports whether the certificate's key is here, if only staged.
func (p Pair) hasKey() bool { return p.Key.ID.Fits(p.Leaf()) || p.Staged.Fits(p.Leaf()) }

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

// CheckMode finds a mode that SafeMode would change.
func CheckMode(f File, secret bool) []Finding {
	if !f.Exists || f.Link != "" || f.SafeMode(secret) == f.Mode {
		return nil
	}
	return []Finding{found(UnsafeMode, f.Path, "mode %04o is open to other users", f.Mode)}
}
