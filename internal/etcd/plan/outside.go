package plan

import (
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// RequestKeyFile is the key of an intermediate CA that the outside signer has yet to sign. It waits on the member that plans.
const RequestKeyFile = "ca-request-key.pem"

// CAOrder asks the outside signer for the cluster's intermediate CA.
type CAOrder struct {
	Issue    rules.Issue
	CSR      []byte
	Replaces string
}

// signsOutside reports the CA whose key no host has, because the outside signer signs each leaf.
func (c Cluster) signsOutside(ca *x509.Certificate) bool { return pki.SameCA(c.outside, ca) }

func (c Cluster) canSign(ca *x509.Certificate) bool {
	return c.signsOutside(ca) || len(c.holders(ca)) > 0
}

func (c Cluster) signedBy(goal Goal) Cluster {
	if goal.Keyless {
		c.outside = goal.Own
	}
	return c
}

// AskAhead has every leaf of a rotation signed, and kept beside its new key, before the first member trusts the signer's CA.
// A signer that cannot give them all then costs no restart. The cluster must show the rotation as staged.
func AskAhead(c Cluster, goal Goal) (Plan, error) {
	c = c.signedBy(goal).withOwnLogins()
	authority, err := c.FindCA()
	if err != nil {
		return Plan{}, err
	}
	w, err := c.wanter(authority)
	if err != nil {
		return Plan{}, err
	}
	return c.round(job.RequestPhase, func(h Host) (Wanted, error) {
		want, err := rotation{wanter: w, to: goal.Own}.reissued(h)
		want.Hold = true
		return want, err
	})
}

// outsideFindings say where the cluster is not yet what the outside signer was set for.
func (c Cluster) outsideFindings(goal Goal, planned Plan) []finding.Finding {
	authority, _ := c.FindCA()
	at := c.Members()[0].Report.Dir.CA
	keepers := rules.Filter(c.Members(), func(h Host) bool { return goal.Keyless && h.Report.Dir.HoldsKey(goal.Own) })
	switch {
	case len(keepers) > 0:
		return finding.One(finding.ForeignKeys, at.Key.Path, "the outside signer signs with this CA, but its key is also on %s; "+
			"remove it there once the signer has issued a certificate", finding.Some(hostNames(keepers)))
	case goal.Keyless && rules.IsRoot(goal.Own) && planned.Pending() && (authority.Signer == nil || goal.Name == "rotate"):
		return finding.One(finding.RootAsClientCA, "etcd_certs_ca_cert",
			"%q is a root, so etcd will admit every client under it; unless it serves this cluster alone, use an intermediate", goal.Own.Subject)
	case !goal.Keyless && goal.Name == "converge" && goal.Replaced == nil && authority.Next == nil &&
		authority.Signer != nil && rules.IsRoot(authority.Signer):
		return finding.One(finding.SignerUnused, at.Cert.Path, "the cluster's CA is not from the outside signer; run rotate_etcd_ca.yml to move")
	default:
		return nil
	}
}

// spentKeyChanges remove CA keys that nothing can need again. A backup would defeat the purpose, so there is none.
func spentKeyChanges(want Wanted, dir Dir) []Change {
	var changes []Change
	discard := func(action Action, name, why string) {
		changes = append(changes, Change{Action: action, Name: name, Findings: finding.One(finding.SpentKey, want.path(name), "%s", why)})
	}
	if asked := dir.RequestKey; asked != "" && (want.Keyless || slices.ContainsFunc(dir.CA.Cert.Certs, asked.Fits)) {
		discard(Discard, RequestKeyFile, "its request is over")
	}
	if !want.Keyless {
		return changes
	}
	if key := dir.CA.Key; key.Exists && !slices.ContainsFunc(want.Trust, key.ID.Fits) {
		discard(Discard, CAKeyFile, "its CA is retired, and no host is to hold a CA's key")
	}
	for _, name := range dir.KeyBackups {
		discard(DiscardBackups, name, "it has backups, and no host is to hold a CA's key")
	}
	return changes
}
