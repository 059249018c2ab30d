package plan

import (
	"crypto/x509"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Unfit lists the faults in a program's files with which it would not start, or would start and not work.
func (h Host) Unfit(component string, now time.Time) []finding.Finding {
	var faults []finding.Finding
	for _, n := range rules.Filter(h.Named, func(n Named) bool { return n.Component == component }) {
		faults = append(faults, h.faultsOf(n, now)...)
	}
	// A kubelet makes itself a pair only where neither file exists.
	if serving, exists := h.Credentials[KubeletCert]; component == Kubelet && exists {
		faults = append(faults, faultsOfPair(serving.Pair)...)
	}
	return slices.Compact(faults)
}

func (h Host) faultsOf(n Named, now time.Time) []finding.Finding {
	held, exists := h.Material(n.Holds)
	lacks := func(what string) []finding.Finding {
		if !exists {
			return finding.One(finding.Missing, n.Path, "it does not exist")
		}
		return finding.One(finding.Unreadable, n.Path, "it holds no %s", what)
	}
	switch part := n.Flag().Part; {
	case part.IsCredential():
		return faultsOfCredential(h.Kind(n.Holds), h.Credentials[n.Holds], now)
	case part == Configures && n.Problem != "":
		return finding.One(finding.Unreadable, n.Path, "%s", n.Problem)
	case part == Configures:
		return nil
	case part == AdmitsTokens && len(held.tokenKeys()) == 0, part == SignsTokens && held.Key == "":
		return lacks("key")
	case part == SignsTokens && n.Component == APIServer && !slices.Contains(h.tokenKeys(), held.Key):
		return finding.One(finding.KeyMismatch, n.Path, "its key is in no --service-account-key-file, so new tokens would be refused")
	case part == AdmitsTokens, part == SignsTokens:
		return nil
	case len(held.Certs) == 0:
		return lacks("certificate")
	case part == Signs && len(held.Certs) > 1:
		return finding.One(finding.Unreadable, n.Path, "it holds %d certificates, and %s takes exactly one", len(held.Certs), n)
	case part == Signs && h.material(n.KeyHolds).Key == "":
		return finding.One(finding.CAKeyMissing, n.KeyPath, "it is missing or damaged")
	case part == Signs && !h.material(n.KeyHolds).Key.Fits(held.Certs.Leaf()):
		return finding.One(finding.KeyMismatch, n.KeyPath, "it is not the key of %s", n.Path)
	default:
		return nil
	}
}

func faultsOfCredential(kind Kind, credential state.Credential, now time.Time) []finding.Finding {
	switch config := credential.Config; {
	case config == nil:
	case config.Aside, config.Foreign:
		return finding.One(finding.WrongIdentity, config.Path, "its current context is not this cluster's login")
	case config.NamesCA && len(config.CA) == 0:
		return finding.One(finding.Unreadable, config.Path, "its certificate authority cannot be read")
	case credential.WithoutCertificate():
		return nil
	}
	faults := faultsOfPair(credential.Pair)
	// An operator may have bound roles to another subject, but hardly to one that Kubernetes keeps for another program.
	if leaf := credential.Leaf(); leaf != nil && kind.Form == rules.InKubeconfig && kind.Component != Kubelet {
		if user := leaf.Subject.CommonName; user != kind.CommonName &&
			(strings.HasPrefix(user, "system:kube-") || strings.HasPrefix(user, nodeUserPrefix)) {
			faults = append(faults, finding.New(finding.WrongIdentity, credential.Path(), "it is the login of %s", user))
		}
	}
	if leaf := credential.Leaf(); leaf != nil && !pki.ValidAt(leaf, now) && (kind.Verifier != "" || kind.Name == APIServerCert) {
		faults = append(faults, finding.New(rules.OutOfDates(leaf, now), credential.Cert.Path, "it is valid only %s", validity(leaf)))
	}
	return faults
}

func faultsOfPair(pair state.Pair) []finding.Finding {
	if pair.Interrupted() {
		return finding.One(finding.Interrupted, pair.Key.Path, "an interrupted run left its new key staged")
	}
	return rules.CheckFiles(pair)
}

// tokenKeys are those whose tokens the API server takes.
func (h Host) tokenKeys() (keys []pki.KeyID) {
	for _, n := range h.named(APIServer, AdmitsTokens) {
		keys = append(keys, h.material(n.Holds).tokenKeys()...)
	}
	return keys
}

func (m Material) tokenKeys() []pki.KeyID {
	if m.Key != "" {
		return []pki.KeyID{m.Key}
	}
	return m.Public
}

// checkNamedFiles judges what flags name elsewhere, and no run renews.
func (c *hostCheck) checkNamedFiles() {
	seen := map[string]bool{}
	for _, n := range c.host.Named {
		for _, login := range n.Logins {
			c.checkTheirEnd(n, login, true)
		}
		for _, ca := range n.Trusts {
			c.checkTheirEnd(n, ca, len(n.Trusts) == 1)
		}
		if !n.IsElsewhere() || c.host.IsEtcdsOwn(n) || seen[n.Holds] {
			continue
		}
		if seen[n.Holds] = true; n.IsTheirs() {
			c.checkTheirEnd(n, c.host.Credentials[n.Holds].Leaf(), true)
		}
		held := c.host.material(n.Holds).Certs
		c.checkCACopy(n.Flag().CA, n.Path, held)
		for _, ca := range rules.Filter(held, func(ca *x509.Certificate) bool { return !c.isClusters(ca) }) {
			c.checkTheirEnd(n, ca, len(held) == 1)
		}
	}
}

// checkTheirEnd passes over an expired certificate that is not needed: most bundles have one.
func (c *hostCheck) checkTheirEnd(n Named, cert *x509.Certificate, needed bool) {
	switch {
	case cert == nil:
	case !pki.ValidAt(cert, c.now) && needed:
		fault := finding.New(rules.OutOfDates(cert, c.now), n.Path, "%s names it, and it is valid only %s", n, validity(cert))
		c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.TheirFile})
	case pki.ValidAt(cert, c.now) && rules.NearEnd(cert, rules.Margin(cert, c.want.Validity), c.now):
		c.warn(finding.New(finding.TheirFile, n.Path, "%q ends on %s, and no run renews it; %s names it",
			cert.Subject, pki.Date(cert.NotAfter), n))
	}
}

func (c *hostCheck) isClusters(ca *x509.Certificate) bool {
	return c.want.ledger.Retires(ca) || slices.ContainsFunc(CAs, func(name CA) bool { return c.authorities[name].Trusted.HasCA(ca) })
}
