package plan

import (
	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
)

// The names of a network plugin's links.
const (
	PluginCertFile = "cert.crt"
	PluginKeyFile  = "key.pem"
)

// supersedes reports whether the named credential, once this run is over, is better than a copy of it.
func (c *hostCheck) supersedes(name string, copied pki.Certs) (description string, stale bool) {
	kind, original := KindNamed(name), c.host.Credentials[name]
	if issue := c.change(name).Issue; issue != nil {
		return issue.Description, true
	}
	issuers, _ := c.issuers(kind.CA)
	leaf := original.Leaf()
	if !original.Key.ID.Fits(leaf) || original.Cert.Certs.Issuer(issuers) == nil || leaf.Equal(copied.Leaf()) {
		return "", false
	}
	leftBehind := c.leftBehind(kind.CA, copied.Leaf()) && !c.leftBehind(kind.CA, leaf)
	return rules.DescribeCert(leaf), leftBehind || copied.Issuer(issuers) == nil || !copied.Leaf().NotAfter.After(leaf.NotAfter)
}

// checkPluginCopies finds hard links that a rename has left behind, or will.
func (c *hostCheck) checkPluginCopies() {
	kind, original := KindNamed(EtcdClientCert), c.host.Credentials[EtcdClientCert]
	if _, trusted := c.issuers(kind.CA); !trusted || c.foreign(kind, original) != "" {
		return
	}
	for _, copied := range c.host.PluginCopies {
		if copied.Leaf() == nil || copied.Leaf().Subject.CommonName != kind.CommonName {
			continue
		}
		after, stale := c.supersedes(EtcdClientCert, copied.Cert.Certs)
		// The two links are replaced one after the other.
		if halfDone := copied.Leaf().Equal(original.Leaf()) && !copied.Key.ID.Fits(copied.Leaf()); !stale && !halfDone {
			continue
		}
		c.Changes = append(c.Changes, Change{
			Does: RelinkPlugin, Path: copied.Cert.Path, Writes: []string{copied.Cert.Path},
			Reasons: []finding.Finding{finding.New(finding.PluginStale, copied.Cert.Path, "it is older than %s", original.Path())},
			Before:  rules.DescribeCert(copied.Leaf()), After: after,
		})
	}
}
