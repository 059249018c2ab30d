// Package rules holds the rules that etcd and Kubernetes share: what a credential is, when a certificate must be
// reissued, who accepts whom, and what time it is. Each is a pure function of what is wanted and what was observed.
package rules

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Leaf is what is wanted of one certificate.
type Leaf struct {
	// Identity is what a new certificate gets.
	Identity pki.Identity
	// Required are the names without which an existing one is reissued.
	Required pki.Names `json:",omitempty"`
	// Exact makes any name beyond Identity's a finding.
	Exact bool `json:",omitempty"`
	// RenewBefore is a third of the certificate's life when zero.
	RenewBefore time.Duration `json:",omitempty"`
	// Chain follows the new certificate in its file.
	Chain pki.Certs `json:",omitempty"`
	// Omitted are wanted names that the CA forbids.
	Omitted pki.Names `json:",omitempty"`
	// Holder, if set, is the old key, which must endorse the request: Identity rests on that key's certificate.
	Holder pki.KeyID `json:",omitempty"`
}

// CheckLeaf returns every reason to reissue the pair. The first of issuers
// would sign the new certificate; an existing one may come from any of them.
func CheckLeaf(want Leaf, pair state.Pair, issuers pki.Certs, now time.Time) []finding.Finding {
	findings := CheckFiles(pair)
	cert, path := pair.Leaf(), pair.Cert.Path
	if cert == nil {
		return findings
	}
	if pki.WeaklySigned(cert) {
		findings = append(findings, finding.New(finding.WeakSignature, path, "it is signed with %s", cert.SignatureAlgorithm))
	}
	if pair.Cert.Certs.Issuer(issuers) == nil {
		findings = append(findings, finding.New(finding.WrongIssuer, path, "it was not signed by the cluster's CA"))
	}
	for _, usage := range want.Identity.Usages {
		if !pki.Allows(cert, usage) {
			findings = append(findings, finding.New(finding.MissingUsage, path, "it does not allow %s", usage))
		}
	}
	names := pki.NamesOf(cert)
	if missing := want.Required.Without(names); len(missing) > 0 {
		findings = append(findings, finding.New(finding.MissingNames, path, "it lacks %s", missing))
	}
	if extra := names.Without(want.Identity.Names); want.Exact && len(extra) > 0 {
		findings = append(findings, finding.New(finding.ExtraNames, path, "nothing asks for %s", extra))
	}
	return append(findings, CheckDates(want, cert, path, issuers.Leaf(), now)...)
}

func CheckFiles(pair state.Pair) []finding.Finding {
	var findings []finding.Finding
	switch {
	case !pair.Cert.Exists:
		findings = append(findings, finding.New(finding.Missing, pair.Cert.Path, "it does not exist"))
	case pair.Cert.Problem != "":
		findings = append(findings, finding.New(finding.Unreadable, pair.Cert.Path, "%s", pair.Cert.Problem))
	}
	switch {
	case pair.Interrupted(), !pair.Cert.Exists && !pair.Key.Exists:
	case !pair.Key.Exists:
		findings = append(findings, finding.New(finding.KeyMissing, pair.Key.Path, "it does not exist"))
	case pair.Key.ID == "":
		findings = append(findings, finding.New(finding.KeyUnreadable, pair.Key.Path, "%s", pair.Key.Problem))
	case pair.Leaf() != nil && !pair.Key.ID.Fits(pair.Leaf()):
		findings = append(findings, finding.New(finding.KeyMismatch, pair.Cert.Path, "it is not for the key in %s", pair.Key.Path))
	}
	return findings
}

func CheckDates(want Leaf, cert *x509.Certificate, path string, issuer *x509.Certificate, now time.Time) []finding.Finding {
	switch {
	case now.After(cert.NotAfter):
		return []finding.Finding{finding.New(finding.Expired, path, "it expired on %s", pki.Date(cert.NotAfter))}
	case now.Before(cert.NotBefore):
		return []finding.Finding{finding.New(finding.NotYetValid, path, "it is not valid before %s", pki.Date(cert.NotBefore))}
	case NearEnd(cert, want.RenewBefore, now) && Extends(cert, issuer, want.Identity.Validity, now):
		return []finding.Finding{finding.New(finding.RenewalDue, path, "it ends on %s", pki.Date(cert.NotAfter))}
	default:
		return nil
	}
}

// NearEnd reports whether less than renewBefore is left, or less than a third of its life for zero.
func NearEnd(cert *x509.Certificate, renewBefore time.Duration, now time.Time) bool {
	// In seconds, because a Duration cannot span the dates that certificates carry.
	margin := int64(renewBefore.Seconds())
	if margin == 0 {
		margin = (cert.NotAfter.Unix() - cert.NotBefore.Unix()) / 3
	}
	return cert.NotAfter.Unix()-now.Unix() < margin
}

// Extends reports whether a renewal would gain real time. Without this, a CA near
// its end, or a margin above the validity, would cause a renewal on every run.
func Extends(cert, issuer *x509.Certificate, validity time.Duration, now time.Time) bool {
	return pki.LeafEnd(issuer, validity, now).After(cert.NotAfter.Add(min(validity/3, 24*time.Hour)))
}

// DescribeCert is a certificate as --diff shows it.
func DescribeCert(cert *x509.Certificate) string {
	if cert == nil {
		return ""
	}
	return describe(cert.Subject.CommonName, cert.Subject.Organization, pki.Serial(cert), cert.NotAfter, pki.NamesOf(cert))
}

// DescribeNew is DescribeCert for a certificate that check mode does not sign.
func DescribeNew(identity pki.Identity, issuer *x509.Certificate, now time.Time) string {
	return describe(identity.CommonName, identity.Organization, "(new)", pki.LeafEnd(issuer, identity.Validity, now), identity.Names)
}

func describe(commonName string, groups []string, serial string, end time.Time, names pki.Names) string {
	var text strings.Builder
	fmt.Fprintf(&text, "subject: %q\nserial: %s\nnot after: %s\n", commonName, serial, pki.Date(end))
	for _, group := range slices.Sorted(slices.Values(groups)) {
		fmt.Fprintf(&text, "group: %q\n", group)
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		fmt.Fprintf(&text, "name: %s\n", name)
	}
	return text.String()
}

// CheckMode finds a mode that SafeMode would change.
func CheckMode(f state.File, secret bool) []finding.Finding {
	if !f.Exists || f.Link != "" || f.SafeMode(secret) == f.Mode {
		return nil
	}
	return []finding.Finding{finding.New(finding.UnsafeMode, f.Path, "mode %04o is open to other users", f.Mode)}
}

// Margin is how much of its life a certificate has left when it is due: a third, of no more than the wanted validity.
// One that is far shorter than wanted is a stopgap, and gets up to two weeks, so that a run on a schedule comes in time.
func Margin(cert *x509.Certificate, validity time.Duration) time.Duration {
	const stopgap = 14 * 24 * time.Hour
	return max(Life(cert, validity)/3, min(validity/3, stopgap))
}

// Life is at most the wanted validity: kubeadm up to 1.30 dates a certificate from the day its CA was made.
func Life(cert *x509.Certificate, validity time.Duration) time.Duration {
	if cert == nil {
		return validity
	}
	return min(cert.NotAfter.Sub(cert.NotBefore), validity)
}
