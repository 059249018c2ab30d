package rules

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// Issue is a certificate to be made: what it must say, and for which key.
type Issue struct {
	Identity pki.Identity
	// Keep is the key to sign for. When it is "", the host makes one as NewKey says.
	Keep   pki.KeyID `json:",omitempty"`
	NewKey pki.KeySpec
	// Holder, if set, is the old key, which must endorse the request: Identity rests on that key's certificate.
	Holder pki.KeyID `json:",omitempty"`
	// Chain follows the leaf in its file.
	Chain pki.Certs `json:",omitempty"`
	Ends  time.Time
	// AsSigned leaves the subject, names and end to whoever signs, as in a task that calls etcd_sign by hand.
	AsSigned bool `json:",omitempty"`
	// Outside has the request spell Identity out, and counts the life from the day on which it is signed.
	Outside bool `json:",omitempty"`
	// NoLonger refuses a longer life than Identity's, which an enforced policy would reissue on every run.
	NoLonger bool `json:",omitempty"`
}

// Judge says why the certificates that came back must not be installed, or is nil.
func (issue Issue) Judge(certs, roots pki.Certs, now time.Time) error {
	if err := issue.compare(certs); err != nil && !issue.AsSigned {
		return err
	}
	if certs.Leaf().IsCA {
		return errors.New("it is a CA")
	}
	return VerifyUsages(certs, roots, issue.Identity.Usages, now)
}

func (issue Issue) compare(certs pki.Certs) error {
	leaf, want := certs.Leaf(), issue.Identity
	switch names := pki.NamesOf(leaf); {
	case leaf.Subject.CommonName != want.CommonName || !SameSet(leaf.Subject.Organization, want.Organization):
		return fmt.Errorf("it is for %q, not for %s in the groups %q", leaf.Subject, want.CommonName, want.Organization)
	case !SameSet(names, want.Names):
		return fmt.Errorf("it has the names %q, not %q", names, want.Names)
	case !SameSet(leaf.ExtKeyUsage, want.Usages):
		return fmt.Errorf("it has the usages %v, not %v", leaf.ExtKeyUsage, want.Usages)
	case issue.Outside && issue.NoLonger && outlives(leaf, want.Validity):
		return issue.WrongLife(leaf)
	case !issue.Outside && leaf.NotAfter.Before(issue.Ends.Add(-pki.Backdate)):
		return fmt.Errorf("it ends on %s, not on %s", pki.Date(leaf.NotAfter), pki.Date(issue.Ends))
	case slices.ContainsFunc(issue.Chain, func(ca *x509.Certificate) bool { return !certs.Has(ca) }):
		return errors.New("it lacks a part of its chain")
	default:
		return nil
	}
}

// WrongLife compares the certificate's life with the one that was asked.
func (issue Issue) WrongLife(cert *x509.Certificate) error {
	return fmt.Errorf("its life is %s, not %s", span(lifeOf(cert)), span(int64(issue.Identity.Validity.Seconds())))
}

// CutsShort reports a certificate with a shorter life than was asked, which its CA's end does not explain.
func (issue Issue) CutsShort(cert *x509.Certificate) bool {
	life := issue.Identity.Validity
	return lifeOf(cert) < int64((life-leeway(life)).Seconds()) && cert.NotAfter.Before(issue.Ends.Add(-leeway(life)))
}

// JudgeCA says why the first of the chain must not become a cluster's intermediate CA. With roots, it must be under one of them.
func (issue Issue) JudgeCA(chain, roots pki.Certs, now time.Time) error {
	switch ca, subject := chain[0], issue.Identity.RawSubject; {
	case !ca.IsCA:
		return errors.New("it is not a CA")
	case pki.WeaklySigned(ca):
		return fmt.Errorf("it is signed with %s", ca.SignatureAlgorithm)
	case subject != nil && !bytes.Equal(ca.RawSubject, subject):
		return fmt.Errorf("its subject has changed to %q, so the CA's certificates would not verify under it", ca.Subject)
	case len(roots) > 0 && chain.Issuer(roots) == nil:
		return fmt.Errorf("it was signed by %q, which is not under the CA that your *_certs_ca_cert names", ca.Issuer)
	default:
		return pki.CheckCA(ca, now)
	}
}

// SameSet ignores order and repeats.
func SameSet[T cmp.Ordered](a, b []T) bool {
	return slices.Equal(slices.Compact(slices.Sorted(slices.Values(a))), slices.Compact(slices.Sorted(slices.Values(b))))
}

// Imagine is what the CA would return, for a rehearsal. The label stands for the key.
func (issue Issue) Imagine(ca *x509.Certificate, label string, now time.Time) pki.Certs {
	return slices.Concat(pki.Certs{pki.ImagineLeaf(ca, issue.Identity, pki.ImagineKey(label), now)}, issue.Chain)
}
