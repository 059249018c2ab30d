package plan

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// checkKubeletLogin takes the identity from the inventory alone, on every host. A new
// certificate goes where the kubelet keeps its own, so that kubelet.conf never expires again.
func (c *hostCheck) checkKubeletLogin(change *Change, kind Kind, login state.Credential, issuers pki.Certs) {
	kubelet := c.host.Kubelet
	want := rules.Leaf{Identity: c.nodeIdentity(kind)}
	currentWant := want
	rotates := kubelet.renewsUnder(c.authorities[kind.CA])
	if rotates {
		// The kubelet renews with between 30% and 10% left. Only after that has it failed to.
		currentWant.RenewBefore = rules.Life(kubelet.Current.Leaf(), c.want.Validity) / 10
	}
	faults := func(want rules.Leaf, pair state.Pair) []finding.Finding {
		return append(c.leafFindings(kind.CA, want, pair), checkNodeSubject(want.Identity, pair)...)
	}

	pair, reasons := kubelet.Current, faults(currentWant, kubelet.Current)
	usesCurrent := login.Config.Refers && login.Cert.Path == pair.Cert.Path
	if !usesCurrent {
		own := faults(want, login.Pair)
		if len(reasons) == 0 && (login.Config.Embeds || len(own) > 0) {
			c.useCurrent(change, login, own)
		} else {
			pair, reasons = login.Pair, own
		}
	}
	if rotating := rotates && pair.Cert.Path == kubelet.Current.Cert.Path; c.want.Force || !rotating {
		reasons = append(reasons, c.requested(pair, issuers.Leaf())...)
	}
	c.order(change, kind.CA, want.Identity, pair, reasons)
	if login.Config.Lost() && len(change.Reasons) > 0 {
		change.Server, change.User, change.CA = c.want.Server, want.Identity.CommonName, c.ownCAs()
	}
	if change.Issue == nil {
		return
	}
	// As when the kubelet rotates, the key is new. The old one may have come from another host.
	if change.Issue.Reuses == nil || !usesCurrent || path.Base(pair.Cert.Link) != KubeletIssuedFile {
		change.Issue.Keep, change.Issue.Reuses = "", nil
	}
	change.UseCurrent, change.Writes = !usesCurrent, []string{kubelet.Current.Cert.Path}
	if !usesCurrent {
		change.write(login.Path())
	}
}

// renewsUnder is false where the outside signer has the key, since nothing in the cluster would sign the kubelet's request.
func (k KubeletState) renewsUnder(ca Authority) bool { return k.Rotates && !ca.Outside }

func (c *hostCheck) useCurrent(change *Change, login state.Credential, faults []finding.Finding) {
	current := c.host.Kubelet.Current
	change.Reasons = append(change.Reasons, faults...)
	if !login.Config.Lost() {
		change.Reasons = append(change.Reasons,
			finding.New(finding.EmbeddedCert, login.Path(), "it has a certificate of its own, which the kubelet does not renew"))
	}
	change.UseCurrent = true
	change.Before, change.After = rules.DescribeCert(login.Leaf()), rules.DescribeCert(current.Leaf())+"from: "+current.Cert.Path+"\n"
	change.write(login.Path())
}

const nodeUserPrefix = "system:node:"

func (c *hostCheck) nodeIdentity(kind Kind) pki.Identity {
	return pki.Identity{
		CommonName: nodeUserPrefix + c.want.NodeName, Organization: kind.Organization, Usages: kind.Usages, Validity: c.want.Validity,
	}
}

func checkNodeSubject(want pki.Identity, pair state.Pair) []finding.Finding {
	leaf := pair.Leaf()
	if leaf == nil || leaf.Subject.CommonName == want.CommonName && slices.Equal(leaf.Subject.Organization, want.Organization) {
		return nil
	}
	return []finding.Finding{finding.New(finding.WrongIdentity, pair.Cert.Path, "it is for %q, not for %s", leaf.Subject, want.CommonName)}
}

// checkKubeletServing renews a self-signed certificate as self-signed, unless asked: the cluster's CA
// would make it a credential that it was not. One from any other CA is the operator's.
func (c *hostCheck) checkKubeletServing(change *Change, kind Kind, serving state.Credential, issuers pki.Certs) {
	want := rules.Leaf{Identity: c.nodeIdentity(kind)}
	want.Identity.Names = c.want.KubeletNames
	if c.want.SignKubelet {
		want.Required = c.want.KubeletNames
	}
	chain, leaf := serving.Cert.Certs, serving.Leaf()
	switch isOwn := leaf == nil || strings.Contains(leaf.Issuer.CommonName, ThrowawayMark); {
	case chain.Issuer(issuers) != nil:
		want.Identity.Names = c.servingNames(serving).With(want.Identity.Names)
		c.renew(change, kind.CA, want, serving.Pair)
		if lost := pki.NamesOf(leaf).Without(want.Identity.Names); change.Issue != nil && len(lost) > 0 {
			c.warn(finding.New(finding.NamesDropped, serving.Path(), "its renewal drops %s, which neither the inventory nor this host has; "+
				"set access_ip for an address that leads here", lost))
		}
	case isOwn && c.want.SignKubelet:
		c.signKubelet(change, kind, want, serving)
	case isOwn:
		want.Identity.CommonName, want.Identity.Organization = fmt.Sprintf("%s@%d", c.want.NodeName, c.now.Unix()), nil
		want.Identity.Names = pki.NamesOf(leaf).With(want.Identity.Names)
		reasons := append(c.leafFindings(ThrowawayCA, want, serving.Pair), c.requested(serving.Pair, nil)...)
		c.order(change, ThrowawayCA, want.Identity, serving.Pair, reasons)
	default:
		c.Notes = append(c.Notes, finding.New(finding.NotOurs, serving.Path(), "it comes from %q, so it is not renewed", leaf.Issuer))
		c.warn(c.leafFindings(ThrowawayCA, want, serving.Pair)...)
	}
}

// ThrowawayMark is in the name of the CA with which a kubelet signs its own certificate, after the node's name.
const ThrowawayMark = "-ca@"
