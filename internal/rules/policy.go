package rules

import (
	"crypto/x509"
	"fmt"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Policy is the key and the longest life that the inventory asks of a leaf.
type Policy struct {
	Key  pki.KeySpec
	Life time.Duration
}

// Check returns the reasons to reissue the file's certificate where the policy is enforced.
func (p Policy) Check(file state.CertFile) []finding.Finding {
	cert := file.Certs.Leaf()
	if cert == nil {
		return nil
	}
	var findings []finding.Finding
	if !p.Key.Describes(cert.PublicKey) && !pki.IsImagined(cert) {
		findings = finding.One(finding.KeyTypeDiffers, file.Path, "its key is %s, not %s", pki.KeyType(cert.PublicKey), p.Key)
	}
	if outlives(cert, p.Life) {
		findings = append(findings, finding.New(finding.LifeTooLong, file.Path, "its life is %s, not %s",
			span(lifeOf(cert)), span(int64(p.Life.Seconds()))))
	}
	return findings
}

// Note is Check for the audit, where the variable that would enforce the policy is off.
func (p Policy) Note(file state.CertFile) []finding.Finding {
	switch faults := p.Check(file); len(faults) {
	case 0:
		return nil
	case 1:
		return finding.One(finding.PolicyDiffers, file.Path, "%s", faults[0].Message)
	default:
		return finding.One(finding.PolicyDiffers, file.Path, "%s, and %s", faults[0].Message, faults[1].Message)
	}
}

// Keeps reports whether the pair's key is known to be of the kind that is asked for. Only a certificate tells that.
func (p Policy) Keeps(pair state.Pair) bool {
	return pair.HasKey() && (p.Key.Describes(pair.Leaf().PublicKey) || pki.IsImagined(pair.Leaf()))
}

func outlives(cert *x509.Certificate, life time.Duration) bool {
	return lifeOf(cert) > int64((life + leeway(life) + time.Hour).Seconds())
}

// leeway allows for a signer that backdates, or counts in whole days.
func leeway(life time.Duration) time.Duration { return min(life/3, 24*time.Hour) }

// lifeOf is in seconds, because a Duration cannot span the dates that certificates carry.
func lifeOf(cert *x509.Certificate) int64 { return cert.NotAfter.Unix() - cert.NotBefore.Unix() }

func span(seconds int64) string {
	const hour, day = 3600, 24 * 3600
	if seconds < 2*day {
		return fmt.Sprintf("%d hours", (seconds+hour/2)/hour)
	}
	return fmt.Sprintf("%d days", (seconds+day/2)/day)
}
