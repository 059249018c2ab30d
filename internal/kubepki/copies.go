package kubepki

import (
	"fmt"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// The names of changes to files that only copy a credential.
const (
	RootConfigName = "root's kubeconfig"
	PluginCopyName = "network plugin's copy"
)

// TemporaryName is that of a change which removes a temporary file.
const TemporaryName = "temporary file"

// The names of a network plugin's links.
const (
	PluginCertFile = "cert.crt"
	PluginKeyFile  = "key.pem"
)

// ContextRepair is what to replace in one context of root's kubeconfig.
type ContextRepair struct {
	// Index counts as RootKubeconfig.Contexts does. User guards against a file that changed meanwhile.
	Index int
	User  string
	// CopyOf names the kubeconfig to take the certificate and key from, or is "".
	CopyOf string `json:",omitempty"`
	SetCA  bool   `json:",omitempty"`
}

// checkEmbeddedCA finds a kubeconfig that would not trust the API server for as long as ca.crt does.
func (c *hostCheck) checkEmbeddedCA(change *Change, config *state.Kubeconfig) {
	if config == nil {
		return
	}
	if !c.trustsOldCA(config.KubeContext) {
		c.checkCACopy(ClusterCA, config.Path, config.CA)
		return
	}
	change.Reasons = append(change.Reasons, finding.New(finding.EmbeddedOldCA, config.Path, "it does not hold the CA in ca.crt"))
	change.SetCA = true
	change.write(config.Path)
	change.Before += describeCAs(config.CA)
	change.After += describeCAs(c.host.Embeds(*change))
}

func (c *hostCheck) trustsOldCA(context state.KubeContext) bool {
	if embed := c.authorities[ClusterCA].shift.embed; embed != nil {
		return context.NamesCA && !sameCerts(context.CA, embed)
	}
	signer := c.authorities[ClusterCA].Cert
	held, onDisk := plan.BestCopy(signer, context.CA, c.now), plan.BestCopy(signer, c.host.Authorities[ClusterCA].Cert.Certs, c.now)
	return context.NamesCA && onDisk != nil && (held == nil || plan.Outlasts(onDisk, held, c.now))
}

func describeCAs(cas pki.Certs) string {
	var text string
	for _, ca := range cas {
		text += fmt.Sprintf("trusts: %s\n", pki.Fingerprint(ca))
	}
	return text
}

// checkRootConfig keeps root's copies of the administrator's logins current, and leaves every other context alone.
func (c *hostCheck) checkRootConfig() {
	root := c.host.RootConfig
	if _, trusted := c.issuers(ClusterCA); root == nil || !c.want.ControlPlane || !trusted {
		return
	}
	if root.Problem != "" {
		c.warn(finding.New(finding.Unreadable, root.Path, "%s; copy admin.conf over it", root.Problem))
	}
	change := Change{Name: RootConfigName, Path: root.Path, Writes: []string{root.Path}, CA: c.authorities[ClusterCA].shift.embed}
	for i, context := range root.Contexts {
		original, isCopy := c.originalOf(context)
		if !isCopy {
			continue
		}
		repair := ContextRepair{Index: i, User: context.User, SetCA: c.trustsOldCA(context.KubeContext)}
		if after, stale := c.supersedes(original, context.Client); stale {
			repair.CopyOf = original
			change.Reasons = append(change.Reasons,
				finding.New(finding.StaleKubeconfig, root.Path, "the user %q has an older certificate than %s", context.User, original))
			change.Before, change.After = change.Before+plan.DescribeCert(context.Client.Leaf()), change.After+after
		}
		if repair.SetCA {
			change.Reasons = append(change.Reasons,
				finding.New(finding.EmbeddedOldCA, root.Path, "the cluster of the user %q does not hold the CA in ca.crt", context.User))
			change.Before += describeCAs(context.CA)
			change.After += describeCAs(c.host.Embeds(change))
		} else {
			c.checkCACopy(ClusterCA, root.Path, context.CA)
		}
		if repair.SetCA || repair.CopyOf != "" {
			change.Contexts = append(change.Contexts, repair)
		}
	}
	if len(change.Contexts) > 0 {
		c.Changes = append(c.Changes, change)
	}
}

// originalOf goes by more than the subject, since every kubeadm cluster has a kubernetes-admin.
func (c *hostCheck) originalOf(context state.RootContext) (name string, isCopy bool) {
	issuers, _ := c.issuers(ClusterCA)
	for _, name := range []string{AdminConf, SuperAdminConf} {
		original, exists := c.host.Credentials[name]
		subject := KindNamed(name).CommonName
		if leaf := original.Leaf(); leaf != nil {
			subject = leaf.Subject.CommonName
		}
		if !exists || len(context.Client) == 0 || context.Client.Leaf().Subject.CommonName != subject {
			continue
		}
		if context.Client.Issuer(issuers) != nil || context.Server == original.Config.Server && context.User == original.Config.User {
			return name, true
		}
	}
	return "", false
}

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
	return plan.DescribeCert(leaf), leftBehind || copied.Issuer(issuers) == nil || !copied.Leaf().NotAfter.After(leaf.NotAfter)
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
			Name: PluginCopyName, Path: copied.Cert.Path, Writes: []string{copied.Cert.Path},
			Reasons: []finding.Finding{finding.New(finding.PluginStale, copied.Cert.Path, "it is older than %s", original.Path())},
			Before:  plan.DescribeCert(copied.Leaf()), After: after,
		})
	}
}
