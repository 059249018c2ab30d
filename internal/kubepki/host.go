package kubepki

import (
	"cmp"
	"crypto/x509"
	"io/fs"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/state"
)

// Wanted is what the inventory asks of one host.
type Wanted struct {
	NodeName     string
	ControlPlane bool
	// OtherNodes are the names of the cluster's other hosts.
	OtherNodes map[string]bool
	// SharesEtcdClient lets a worker keep EtcdClientCert.
	SharesEtcdClient bool

	APIServerNames, EtcdNames, KubeletNames pki.Names
	// ControlPlaneNames and Server are for an API server's certificate and a kubeconfig that have to be made anew.
	ControlPlaneNames pki.Names
	Server            string

	Validity, RenewBefore time.Duration
	Key                   pki.KeySpec
	Force                 bool
	// BeforeUpgrade has the serials from before an upgrade. Those that are still there get renewed.
	BeforeUpgrade map[string]bool
}

// Verdict is all that is to be done on one host, and all that is to be said about it.
type Verdict struct {
	Changes []Change
	// Restarts is in the order in which to restart.
	Restarts []Restart
	// Blocked are faults that should be repaired, and cannot be.
	Blocked []Blocked
	// Warnings are faults that are left alone. Notes are no faults.
	Warnings, Notes []finding.Finding
}

// Change is the repair of one credential, or of one copy of a credential.
type Change struct {
	// Name is a Kind's, or RootConfigName or PluginCopyName.
	Name    string
	Path    string
	Reasons []finding.Finding
	// Writes lists the files whose content will differ afterwards.
	Writes []string `json:",omitempty"`
	// Before and After describe the change, for --diff.
	Before, After string

	Issue *Issue `json:",omitempty"`
	// Server and User are set when the kubeconfig is made anew.
	Server, User string `json:",omitempty"`
	// SetCA embeds the host's ca.crt.
	SetCA bool `json:",omitempty"`
	// UseCurrent points kubelet.conf at KubeletCurrentLink.
	UseCurrent bool                   `json:",omitempty"`
	Modes      map[string]fs.FileMode `json:",omitempty"`
	Contexts   []ContextRepair        `json:",omitempty"`
}

// Issue is a certificate to be signed.
type Issue struct {
	CA       CA
	Identity pki.Identity
	// Keep is the key to sign for. When it is "", the host makes one as NewKey says.
	Keep   pki.KeyID `json:",omitempty"`
	NewKey pki.KeySpec
	// Chain follows the leaf in its file.
	Chain pki.Certs `json:",omitempty"`
	Ends  time.Time
	// Replaces is the old serial, and Description the new certificate as far as it is known before signing.
	Replaces, Description string
}

type hostCheck struct {
	want        Wanted
	host        Host
	authorities map[CA]Authority
	now         time.Time
	Verdict
}

// CheckHost judges one host against the cluster's CAs.
func CheckHost(want Wanted, host Host, authorities map[CA]Authority, now time.Time) Verdict {
	c := &hostCheck{want: want, host: host, authorities: authorities, now: now}
	if len(host.Credentials) == 0 {
		c.Notes = append(c.Notes, finding.New(finding.NotJoined, KubeletConf, "Kubernetes is not set up on this host"))
		return c.Verdict
	}
	if _, local := host.Components[KubeadmEtcd]; want.ControlPlane && !local {
		c.Notes = append(c.Notes, finding.New(finding.ExternalEtcd, KubeadmEtcd, "kubeadm does not run etcd here; etcd_certs.yml renews its certificates"))
	}
	for _, ca := range CAs {
		c.checkCACopy(ca, host.Authorities[ca].Cert.Path, host.Authorities[ca].Cert.Certs)
	}
	for _, kind := range Kinds {
		if credential, exists := host.Credentials[kind.Name]; exists {
			c.checkCredential(kind, credential)
		}
	}
	c.checkRootConfig()
	c.checkPluginCopies()
	c.checkProcesses()
	return c.Verdict
}

// Findings lists every fault.
func (v Verdict) Findings() []finding.Finding {
	var findings []finding.Finding
	for _, change := range v.Changes {
		findings = append(findings, change.Reasons...)
	}
	for _, restart := range v.Restarts {
		findings = append(findings, restart.Reasons...)
	}
	for _, blocked := range v.Blocked {
		findings = append(findings, blocked.Finding)
	}
	return slices.Concat(findings, v.Warnings)
}

func (c *hostCheck) warn(findings ...finding.Finding) { c.Warnings = append(c.Warnings, findings...) }

func (c *hostCheck) issues(name string) bool { return c.change(name).Issue != nil }

func (c *hostCheck) change(name string) Change {
	for _, change := range c.Changes {
		if change.Name == name {
			return change
		}
	}
	return Change{}
}

func (c *hostCheck) checkCredential(kind Kind, credential state.Credential) {
	if why := c.foreign(kind, credential); why != "" {
		c.warn(finding.New(finding.ForeignCertificate, credential.Path(), "it is not renewed, because %s", why))
		return
	}
	issuers, trusted := c.issuers(kind.CA)
	if !trusted {
		c.warn(finding.New(finding.CADiffers, credential.Path(), "it is not renewed, because this host's %s.crt is missing or is not the cluster's CA", kind.CA))
		return
	}
	change := Change{Name: kind.Name, Path: credential.Path()}
	switch config := credential.Config; {
	case credential.WithoutCertificate():
		c.Notes = append(c.Notes, finding.New(finding.NotOurs, config.Path, "it logs in without a certificate"))
	case kind.Name == KubeletConf:
		c.checkKubeletLogin(&change, kind, credential, issuers)
	case kind.Name == KubeletCert:
		c.checkKubeletServing(&change, kind, credential, issuers)
	default:
		c.checkSubject(kind, credential, issuers)
		c.renew(&change, kind.CA, c.wantedLeaf(kind, credential, issuers), credential.Pair)
		if change.Issue != nil && config != nil && config.Server == "" {
			change.Server, change.User, change.SetCA = c.want.Server, change.Issue.Identity.CommonName, true
		}
	}
	c.checkEmbeddedCA(&change, credential.Config)
	checkLeftovers(&change, credential)
	if len(change.Reasons) > 0 {
		c.Changes = append(c.Changes, change)
	}
}

// foreign says why a credential is not this host's to hold, or "".
func (c *hostCheck) foreign(kind Kind, credential state.Credential) string {
	switch leaf := credential.Leaf(); {
	case kind.Component == Kubelet:
		if c.host.Kubelet.NodeName != c.want.NodeName {
			return "the kubelet is node " + c.host.Kubelet.NodeName + " and the inventory says " + c.want.NodeName + "; set kube_override_hostname"
		}
	case !c.want.ControlPlane:
		if kind.Name != EtcdClientCert || !c.want.SharesEtcdClient {
			return "it belongs on a control plane; delete it and its key from this worker"
		}
	case kind.Component == KubeadmEtcd && leaf != nil:
		if name := leaf.Subject.CommonName; name != c.want.NodeName && c.want.OtherNodes[name] {
			return "it is the certificate of " + name + "; delete it and its key to get this host's own"
		}
	}
	return ""
}

// issuers returns the CA that would sign, then the others that the control planes trust.
func (c *hostCheck) issuers(ca CA) (issuers pki.Certs, trusted bool) {
	authority := c.authorities[ca]
	return slices.Concat(pki.Certs{authority.Cert}, authority.Trusted), c.host.Authorities[ca].Cert.Certs.HasCA(authority.Cert)
}

// renew orders a certificate if the pair needs one and the CA can sign it.
func (c *hostCheck) renew(change *Change, ca CA, want plan.Leaf, pair state.Pair) {
	c.warnOfEndingChain(ca, pair.Cert)
	c.order(change, ca, want.Identity, pair, append(c.leafFindings(ca, want, pair), c.requested(pair, c.authorities[ca].Cert)...))
}

// requested returns the reasons to renew that are no fault of the certificate.
func (c *hostCheck) requested(pair state.Pair, signer *x509.Certificate) []finding.Finding {
	switch leaf := pair.Leaf(); {
	case leaf == nil:
		return nil
	case c.want.Force:
		return []finding.Finding{finding.New(finding.Forced, pair.Cert.Path, "kube_certs_force is set")}
	case c.want.BeforeUpgrade[pki.Serial(leaf)] && pki.LeafEnd(signer, c.want.Validity, c.now).After(leaf.NotAfter):
		return []finding.Finding{finding.New(finding.LeftByUpgrade, pair.Cert.Path, "the upgrade left its end at %s", pki.Date(leaf.NotAfter))}
	default:
		return nil
	}
}

func (c *hostCheck) leafFindings(ca CA, want plan.Leaf, pair state.Pair) []finding.Finding {
	want.RenewBefore = cmp.Or(c.want.RenewBefore, want.RenewBefore, c.life(pair.Leaf())/3)
	if ca == ThrowawayCA { // No one can verify such a certificate, so its issuer does not matter.
		return slices.DeleteFunc(plan.CheckLeaf(want, pair, nil, c.now), func(f finding.Finding) bool { return f.Code == finding.WrongIssuer })
	}
	issuers, _ := c.issuers(ca)
	findings := plan.CheckLeaf(want, pair, issuers, c.now)
	if pair.Leaf() == nil || finding.Has(findings, finding.WrongIssuer, finding.WeakSignature, finding.MissingUsage, finding.Expired, finding.NotYetValid) {
		return findings
	}
	return append(findings, c.authorities[ca].checkChain(want, pair.Cert, c.now)...)
}

// life is at most the wanted validity: kubeadm up to 1.30 dates a certificate from the day its CA was made.
func (c *hostCheck) life(leaf *x509.Certificate) time.Duration {
	if leaf == nil {
		return c.want.Validity
	}
	return min(leaf.NotAfter.Sub(leaf.NotBefore), c.want.Validity)
}

func (c *hostCheck) order(change *Change, ca CA, identity pki.Identity, pair state.Pair, reasons []finding.Finding) {
	authority := c.authorities[ca]
	if cause := c.obstacle(ca); cause != "" {
		for _, reason := range reasons {
			reason.Message += ", and " + string(ca) + ".crt cannot renew it: " + obstacles[cause].why
			if reason.Code == finding.MissingNames || reason.Code == finding.LeftByUpgrade {
				c.warn(reason)
			} else {
				c.Blocked = append(c.Blocked, Blocked{Finding: reason, Cause: cause, Name: change.Name})
			}
		}
		return
	}
	if len(reasons) == 0 {
		return
	}
	change.Reasons = append(change.Reasons, reasons...)
	change.Issue = &Issue{
		CA: ca, Identity: identity, Keep: pair.Key.ID, NewKey: c.want.Key, Ends: pki.LeafEnd(authority.Cert, identity.Validity, c.now),
		Replaces: pki.Serial(pair.Leaf()), Description: plan.DescribeNew(identity, authority.Cert, c.now),
	}
	if ca != ThrowawayCA {
		change.Issue.Chain = authority.chainAfter(pair.Cert.Certs, c.now)
	}
	if pair.Interrupted() {
		change.Issue.Keep = pair.Staged
	}
	change.write(pair.Cert.Path)
	change.Before, change.After = plan.DescribeCert(pair.Leaf()), change.Issue.Description
}

func (change *Change) write(path string) {
	if !slices.Contains(change.Writes, path) {
		change.Writes = append(change.Writes, path)
	}
}

// checkLeftovers finds what an interrupted run left, and keys that other users can read.
func checkLeftovers(change *Change, credential state.Credential) {
	switch {
	case credential.Interrupted():
		change.Reasons = append(change.Reasons, finding.New(finding.Interrupted, credential.Key.Path, "an interrupted run left its new key staged"))
		change.write(credential.Key.Path)
	case credential.Staged != "" && change.Issue == nil:
		change.Reasons = append(change.Reasons, finding.New(finding.Interrupted, credential.Key.Path, "an interrupted run left an unused key"))
	}
	if unsafe := plan.CheckMode(credential.Key.File, true); len(unsafe) > 0 {
		change.Reasons = append(change.Reasons, unsafe...)
		change.Modes = map[string]fs.FileMode{credential.Key.Path: credential.Key.SafeMode(true)}
	}
}
