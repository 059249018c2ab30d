package plan

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	jobs "clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// The files in a control plane's certificate directory that are no credential's, beside those of the CAs.
const (
	// RotationFile is written first and removed last, so it says whether a rotation is open.
	RotationFile = "rotation.json"
	// WholeFile keeps that record after the end of rotate_all.yml, by which the same command knows its own work.
	WholeFile = "rotate-all.json"
	// CrossFile has the newest CA as the one before it signed it. It outlives a rotation while pods trust only the old CA.
	CrossFile  = "ca-cross.crt"
	LedgerFile = "ca-retired.txt"

	AccountKeyFile    = "sa.key"
	AccountPublicFile = "sa.pub"
	NextAccountFile   = "sa-next.key"
	// RetiringAccountFile keeps the old key for a rollback, from when the new one signs.
	RetiringAccountFile = "sa-retiring.key"
)

// NextOf names the files of the CA's successor.
func NextOf(ca CA) CA { return ca + "-next" }

// CertFile is the name of the CA's certificate in the certificate directory.
func CertFile(ca CA) string { return string(ca) + ".crt" }

// KeyFile is the name of its key.
func KeyFile(ca CA) string { return string(ca) + ".key" }

// MaterialFiles lists the keys of Host.Materials.
func MaterialFiles() []string {
	return append(stagedFiles(), CrossFile, LedgerFile, AccountKeyFile, AccountPublicFile, RotationFile, WholeFile)
}

// IsKubeadmsFile is false for the files that only a rotation makes.
func IsKubeadmsFile(file string) bool {
	return !slices.Contains(append(stagedFiles(), CrossFile, LedgerFile, RotationFile, WholeFile), file)
}

func stagedFiles() []string {
	files := []string{NextAccountFile, RetiringAccountFile}
	for _, ca := range CAs {
		files = append(files, KeyFile(NextOf(ca)), CertFile(NextOf(ca)))
	}
	return files
}

// Rotation is the content of RotationFile and of WholeFile.
type Rotation = jobs.Record

// Material is the content of a file that credentials rest on. In kubeadm's files one field is set, beside Modified.
type Material struct {
	Modified time.Time    `json:",omitzero"`
	Certs    pki.Certs    `json:",omitempty"`
	Key      pki.KeyID    `json:",omitempty"`
	Public   []pki.KeyID  `json:",omitempty"`
	Rotation *Rotation    `json:",omitempty"`
	Ledger   state.Ledger `json:",omitempty"`
}

// Has reports whether the file needs no change to hold what is wanted.
func (m Material) Has(want Material) bool {
	sameRotation := want.Rotation == nil || m.Rotation != nil && m.Rotation.Began.Equal(want.Rotation.Began)
	return sameRotation && sameCerts(m.Certs, want.Certs) && m.Key == want.Key && slices.Equal(m.Public, want.Public) &&
		m.Ledger.Covers(want.Ledger)
}

func sameCerts(a, b pki.Certs) bool { return slices.EqualFunc(a, b, (*x509.Certificate).Equal) }

// describe is the file as --diff shows it.
func (m Material) describe() string {
	text := describeCAs(m.Certs)
	for _, key := range append(slices.Clone(m.Public), m.Key) {
		if key != "" {
			text += fmt.Sprintf("key: %s\n", key)
		}
	}
	if len(m.Ledger) > 0 {
		text += m.Ledger.String()
	}
	return text
}

// Material is one of the host's Materials, or a CA's certificate or key.
func (h Host) Material(file string) (material Material, exists bool) {
	for ca, pair := range h.Authorities {
		switch file {
		case CertFile(ca):
			return Material{Modified: pair.Cert.Modified, Certs: pair.Cert.Certs}, pair.Cert.Exists
		case KeyFile(ca):
			return Material{Modified: pair.Key.Modified, Key: pair.Key.ID}, pair.Key.Exists
		}
	}
	material, exists = h.Materials[file]
	return material, exists
}

func (h Host) material(file string) Material {
	material, _ := h.Material(file)
	return material
}

// holding is the precondition that the file is as the host has it. A survey sees no key of a CA without its certificate.
func (h Host) holding(file string) jobs.Precondition {
	material := h.material(file)
	if slices.ContainsFunc(CAs, func(ca CA) bool { return file == KeyFile(ca) && !h.Authorities[ca].Cert.Exists }) {
		material = Material{}
	}
	return jobs.Holding(material.describe() + cmp.Or(material.Rotation, &Rotation{}).Began.UTC().String())
}

// CheckUnchanged refuses a placement where another run has left something else than this one saw, or wants.
func (h Host) CheckUnchanged(p Placement, path string) error {
	if h.needsNo(p) {
		return nil
	}
	return p.Expects.Check(path, h.holding(p.File))
}

func (h Host) needsNo(p Placement) bool {
	material, exists := h.Material(p.File)
	return p.Remove && !exists || !p.Remove && p.Make == nil && material.Has(p.Want)
}

// keyFile is the file in which the host has a CA's key or the service accounts', or "".
func (h Host) keyFile(key pki.KeyID) string {
	for _, file := range KeyFiles() {
		if key != "" && h.material(file).Key == key {
			return file
		}
	}
	return ""
}

// KeyFiles lists the files that may hold a CA's key or the service accounts'.
func KeyFiles() []string {
	files := slices.DeleteFunc(MaterialFiles(), func(file string) bool { return !strings.HasSuffix(file, ".key") })
	for _, ca := range CAs {
		files = append(files, KeyFile(ca))
	}
	return files
}

// Placement is a change to a Material.
type Placement struct {
	// File is relative to the certificate directory, or a follower's path.
	File string
	Want Material
	// From is the control plane that seals Want.Key for this host, which lacks it.
	From   string `json:",omitempty"`
	Remove bool   `json:",omitempty"`
	// Make is set in place of Want for what does not exist anywhere yet.
	Make *Recipe `json:",omitempty"`
	// Expects is what the plan saw in the file.
	Expects jobs.Precondition `json:",omitempty"`
	// issue is set where the outside signer makes it.
	issue *Issue
}

func (p Placement) change(path string, old Material, phase string) Change {
	after := p.Want.describe()
	if p.Make != nil {
		after = string(p.Make.Makes) + "\n"
	}
	reasons := finding.One(finding.RotationFiles, path, "the phase %s changes it", phase)
	switch phase {
	case seedPhase:
		reasons = finding.One(finding.Missing, path, "it does not exist")
	case renewPhase, spreadPhase:
		reasons = finding.One(finding.CAOutdated, path, "the CA gets new dates")
	}
	return Change{Does: PlaceMaterial, Path: path, Place: &p, Issue: p.issue, Before: old.describe(), After: after, Reasons: reasons}
}

// Recipe says what a control plane makes from its own files. This package has no randomness.
type Recipe struct {
	Makes Product
	// Key is for a NewKey. The others are about CA.
	Key      pki.KeySpec   `json:",omitzero"`
	CA       CA            `json:",omitempty"`
	Validity time.Duration `json:",omitempty"`
	// Rest follows the new certificate in its file.
	Rest pki.Certs `json:",omitempty"`
}

// Product is what a Recipe makes.
type Product string

// The products.
const (
	NewKey Product = "a new key"
	// NextCA is for the successor's key.
	NextCA Product = "a new CA"
	// FirstCA is for the key in the CA's own file.
	FirstCA Product = "the cluster's first CA"
	// CrossSigned is the successor, signed by the CA.
	CrossSigned Product = "the new CA, signed by the old"
	RenewedCA   Product = "the CA with new dates"
)

// with is the host after the placement, at its own time. What would be made is imagined.
func (h Host) with(p Placement, path string, now time.Time) Host {
	content, materials := p.Want, map[string]Material{}
	maps.Copy(materials, h.Materials)
	if h.Materials, h.Authorities = materials, maps.Clone(h.Authorities); p.Make != nil {
		content = h.imagine(p, now)
	}
	content.Modified = h.Now
	for _, ca := range CAs {
		pair, file := h.Authorities[ca], state.File{Path: path, Exists: !p.Remove, Modified: h.Now}
		switch p.File {
		case CertFile(ca):
			pair.Cert = state.CertFile{File: file, Certs: content.Certs}
		case KeyFile(ca):
			pair.Key = state.KeyFile{File: file, ID: content.Key}
		default:
			continue
		}
		h.Authorities[ca] = pair
		return h
	}
	if h.Materials[p.File] = content; p.Remove {
		delete(h.Materials, p.File)
	}
	return h
}

func (h Host) imagine(p Placement, now time.Time) Material {
	recipe := p.Make
	began := cmp.Or(h.material(RotationFile).Rotation, &Rotation{}).Began
	label := func(file string) string { return fmt.Sprint(file, began.UnixNano()) }
	if recipe.Makes == NewKey {
		return Material{Key: pki.KeyIDOf(pki.ImagineKey(label(p.File)))}
	}
	if recipe.Makes == FirstCA {
		return Material{Certs: pki.Certs{pki.ImagineCA(KubeadmNames[recipe.CA], label(KeyFile(recipe.CA)), recipe.Validity, now)}}
	}
	old, next := AuthorityOf(h.Authorities[recipe.CA], "", now).Cert, NextOf(recipe.CA)
	var made *x509.Certificate
	switch recipe.Makes {
	case NextCA:
		made = pki.ImagineCA(old.Subject.CommonName, label(KeyFile(next)), recipe.Validity, now)
		// The key may be real already.
		h.Materials[KeyFile(next)] = Material{Key: pki.KeyIDOf(made.PublicKey)}
	case CrossSigned:
		made = pki.ImagineCrossSigned(old, h.material(CertFile(next)).Certs.Leaf(), now)
	default:
		made = pki.ImagineRenewal(old, recipe.Validity, now)
	}
	return Material{Certs: append(pki.Certs{made}, recipe.Rest...)}
}
