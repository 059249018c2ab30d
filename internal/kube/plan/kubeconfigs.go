package plan

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// PickLogin finds this cluster's login among the contexts of a kubeconfig, of which the current one comes first.
// cas are the cluster's. names are those of its API server, if they are known.
func PickLogin(contexts []state.Credential, fits func(pkix.Name) bool, cas pki.Certs, names pki.Names) state.Credential {
	const usual, anothers, damaged, withoutCertificate, foreign = 0, 1, 2, 3, 4
	rank := func(login state.Credential) int {
		switch config, isIssued := login.Config, login.Cert.Certs.Issuer(cas) != nil; {
		case isIssued && fits(login.Leaf().Subject):
			return usual
		case isIssued:
			return anothers
		case !slices.ContainsFunc(config.CA, cas.HasCA) && len(names) > 0 && len(config.ServerName.Without(names)) > 0:
			return foreign
		case login.WithoutCertificate():
			return withoutCertificate
		default:
			return damaged
		}
	}
	login := slices.MinFunc(contexts, func(a, b state.Credential) int { return rank(a) - rank(b) })
	config := *login.Config
	config.Foreign, login.Config = rank(login) == foreign, &config
	return login
}

// ContextRepair is what to replace in one context of a kubeconfig that people use.
type ContextRepair struct {
	Context string
	// CopyOf names the kubeconfig to take the certificate and key from, or is "".
	CopyOf string    `json:",omitempty"`
	CA     pki.Certs `json:",omitempty"`
}

// checkEmbeddedCA finds a kubeconfig that would not trust the API server for as long as ca.crt does.
func (c *hostCheck) checkEmbeddedCA(change *Change, config *state.Kubeconfig) {
	if config == nil {
		return
	}
	cas := c.toEmbed(config.KubeContext)
	if cas == nil {
		c.checkCACopy(ClusterCA, config.Path, config.CA)
		return
	}
	change.Reasons, change.CA = append(change.Reasons, c.whyEmbed(config.Path, "it")), cas
	change.write(config.Path)
	change.Before, change.After = change.Before+describeCAs(config.CA), change.After+describeCAs(cas)
}

func (c *hostCheck) whyEmbed(path, what string) finding.Finding {
	if c.authorities[ClusterCA].shift.embed != nil {
		return finding.New(finding.Rotated, path, "the CA that %s trusts is being replaced", what)
	}
	return finding.New(finding.EmbeddedOldCA, path, "%s does not hold the CA in ca.crt", what)
}

// ownCAs is what a kubeconfig of this host has to trust of the cluster's.
func (c *hostCheck) ownCAs() pki.Certs {
	if embed := c.authorities[ClusterCA].shift.embed; embed != nil {
		return embed
	}
	return c.host.Authorities[ClusterCA].Cert.Certs
}

// toEmbed is what the context must trust instead, or nil. Someone else's CAs stay in it.
func (c *hostCheck) toEmbed(context state.KubeContext) pki.Certs {
	authority, own := c.authorities[ClusterCA], c.ownCAs()
	held, onDisk := rules.BestCopy(authority.Cert, context.CA, c.now), rules.BestCopy(authority.Cert, own, c.now)
	isCurrent := authority.shift.embed == nil && (onDisk == nil || held != nil && !rules.Outlasts(onDisk, held, c.now))
	var cas pki.Certs
	switch isOurs := func(ca *x509.Certificate) bool { return own.HasCA(ca) || c.isClusterCA(ca) }; {
	case !context.NamesCA, isCurrent:
		return nil
	case slices.ContainsFunc(context.CA, isOurs):
		cas = swapped(context.CA, isOurs, own)
	case slices.ContainsFunc(c.want.theirs, func(chain pki.Certs) bool { return chain.Issuer(context.CA) != nil }):
		return nil
	default:
		// One of kubeadm's name, or of the CA's, is from before somebody replaced it by hand.
		cas = slices.Concat(own, rules.Filter(context.CA, func(ca *x509.Certificate) bool {
			name := ca.Subject.CommonName
			return name != KubeadmNames[ClusterCA] && name != authority.Cert.Subject.CommonName && !c.isClusters(ca)
		}))
	}
	if sameCerts(cas, context.CA) {
		return nil
	}
	return cas
}

func (c *hostCheck) isClusterCA(ca *x509.Certificate) bool {
	return c.authorities[ClusterCA].Trusted.HasCA(ca) || c.want.ledger.Retires(ca)
}

func describeCAs(cas pki.Certs) string {
	var text string
	for _, ca := range cas {
		text += fmt.Sprintf("trusts: %s\n", pki.Fingerprint(ca))
	}
	return text
}

// checkContexts keeps copies of the administrator's logins current, and the CA of every context for this cluster.
func (c *hostCheck) checkContexts(file state.SharedKubeconfig) {
	if _, trusted := c.issuers(ClusterCA); !c.want.ControlPlane || !trusted {
		return
	}
	if file.Problem != "" {
		c.warn(finding.New(finding.Unreadable, file.Path, "%s; copy admin.conf over it", file.Problem))
	}
	change := Change{Does: RepairContexts, Path: file.Path, Writes: []string{file.Path}}
	for _, context := range file.Contexts {
		original, isCopy := c.originalOf(context)
		if leaf := context.Client.Leaf(); !isCopy && context.Client.Issuer(c.authorities[ClusterCA].Trusted) != nil &&
			rules.NearEnd(leaf, rules.Margin(leaf, c.want.Validity), c.now) {
			c.warn(finding.New(finding.TheirFile, file.Path, "the login of %q ends on %s, and no run renews it", context.User,
				pki.Date(leaf.NotAfter)))
		}
		if !isCopy && !slices.ContainsFunc(context.CA, c.isClusterCA) {
			continue
		}
		repair := ContextRepair{Context: context.Context, CA: c.toEmbed(context.KubeContext)}
		if after, stale := c.supersedes(original, context.Client); stale {
			repair.CopyOf = original
			change.Reasons = append(change.Reasons,
				finding.New(finding.StaleKubeconfig, file.Path, "the user %q has an older certificate than %s", context.User, original))
			change.Before, change.After = change.Before+rules.DescribeCert(context.Client.Leaf()), change.After+after
		}
		if repair.CA != nil {
			change.Reasons = append(change.Reasons, c.whyEmbed(file.Path, fmt.Sprintf("the cluster of the user %q", context.User)))
			change.Before, change.After = change.Before+describeCAs(context.CA), change.After+describeCAs(repair.CA)
		} else {
			c.checkCACopy(ClusterCA, file.Path, context.CA)
		}
		if repair.CA != nil || repair.CopyOf != "" {
			change.Contexts = append(change.Contexts, repair)
		}
	}
	if len(change.Contexts) > 0 {
		c.Changes = append(c.Changes, change)
	}
}

// originalOf goes by more than the subject, since every kubeadm cluster has a kubernetes-admin.
func (c *hostCheck) originalOf(context state.SharedContext) (name string, isCopy bool) {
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
