package plan

import (
	"io/fs"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Wanted is what the inventory asks of one host.
type Wanted struct {
	NodeName     string
	ControlPlane bool
	// SharesEtcdClient lets a worker keep EtcdClientCert. It is renewed only if PluginUsesEtcd, or a plugin has a copy.
	SharesEtcdClient, PluginUsesEtcd bool

	APIServerNames, EtcdNames, KubeletNames pki.Names
	// Server is for a kubeconfig that has to be made anew.
	Server string

	Validity, RenewBefore time.Duration
	Key                   pki.KeySpec
	Force, Enforce, Prune bool
	// SignKubelet has the cluster's CA sign the kubelet's serving certificate.
	SignKubelet bool
	// BeforeUpgrade has the serials from before an upgrade. Those that are still there get renewed.
	BeforeUpgrade map[string]bool

	*fleet
	// loads picks more files that their programs must have started after. outdated has reasons to restart one anyway.
	loads    func(Named) bool
	outdated map[string]finding.Finding
	// breaks lets certificates change that their judges accept only once the whole round is over.
	breaks bool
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
	// Unenforced are the differences from a policy that is not enforced. Only the audit shows them.
	Unenforced []finding.Finding
	// Logins names the credentials that must work once the changes are made.
	Logins []string
	// Down are the programs that should work and do not.
	Down []finding.Finding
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
	if !want.ControlPlane {
		// A worker's word on anything but its kubelet earns it no certificate.
		host.Named, host.Use.Objects = rules.Filter(host.Named, func(n Named) bool { return n.Component == Kubelet }), nil
	}
	c := &hostCheck{want: want, host: host, authorities: authorities, now: now}
	leftAlone := len(host.Credentials) == 0 || host.awaitsJoin(authorities[ClusterCA])
	if leftAlone || host.BeforeKubeadm && !host.hasCredentialUnder(ClusterCA) {
		c.Notes = append(c.Notes, finding.New(finding.NotJoined, KubeletConf, "Kubernetes is not set up on this host"))
	}
	if leftAlone {
		return c.Verdict
	}
	if _, local := host.Components[KubeadmEtcd]; want.ControlPlane && !local {
		c.Notes = append(c.Notes, finding.New(finding.ExternalEtcd, KubeadmEtcd,
			"kubeadm does not run etcd here; etcd_certs.yml renews its certificates"))
	}
	for _, ca := range CAs {
		c.checkCACopy(ca, host.Authorities[ca].Cert.Path, host.Authorities[ca].Cert.Certs)
	}
	for _, kind := range host.Kinds() {
		if credential, exists := host.Credentials[kind.ID()]; exists {
			c.checkCredential(kind, credential)
		}
	}
	c.checkNamedFiles()
	c.checkRetired()
	c.checkRotatingServing()
	for _, file := range host.Kubeconfigs {
		c.checkContexts(file)
	}
	c.checkPluginCopies()
	c.checkTypha()
	for _, path := range host.Temporary {
		c.Changes = append(c.Changes, Change{
			Does: RemoveTemporary, Path: path, Reasons: finding.One(finding.Leftover, path, "an interrupted run left it"),
		})
	}
	c.checkProcesses()
	c.checkGuests()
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

func (c *hostCheck) warn(findings ...finding.Finding) {
	for _, fault := range findings {
		if !slices.Contains(c.Warnings, fault) {
			c.Warnings = append(c.Warnings, fault)
		}
	}
}

// issues reports a new certificate for the kind of credential, wherever that lies.
func (v Verdict) issues(host Host, kind string) bool {
	return slices.ContainsFunc(v.Changes, func(change Change) bool { return change.Issues() && host.Kind(change.Name).Name == kind })
}

func (v Verdict) change(name string) Change {
	for _, change := range v.Changes {
		if change.Name == name && !change.IsCopy() {
			return change
		}
	}
	return Change{}
}

func (c *hostCheck) checkCredential(kind Kind, credential state.Credential) {
	if why := c.foreign(kind, credential); why != "" {
		c.warn(finding.New(finding.ForeignCertificate, credential.Path(), "it is not renewed, because %s", why))
		if kind.Name == KubeletConf {
			c.blockIfEnding(kind, credential, finding.ForeignCertificate)
		}
		return
	}
	issuers, trusted := c.issuers(kind.CA)
	if kind.Name == EtcdClientCert && !c.want.ControlPlane && !c.want.PluginUsesEtcd && len(c.host.PluginCopies) == 0 {
		c.noteUnused(credential)
		return
	}
	if !trusted {
		c.warn(finding.New(finding.CADiffers, credential.Path(),
			"it is not renewed, because this host's %s.crt is missing or is not the cluster's CA", kind.CA))
		if kind.Name != KubeletCert {
			c.blockIfEnding(kind, credential, finding.CADiffers)
		}
		return
	}
	change := Change{Name: kind.ID(), Path: credential.Path()}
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
			change.Server, change.User, change.CA = c.want.Server, change.Issue.Identity.CommonName, c.ownCAs()
		}
	}
	// A control plane's kubelet is not spared: a new one starts the API server at once, where the old one would pause for its restarts.
	if kind.Component == "" || kind.Component == Kubelet && c.want.ControlPlane || !c.authorities[ClusterCA].shift.sparesPrograms {
		c.checkEmbeddedCA(&change, credential.Config)
	}
	checkLeftovers(&change, credential, c.authorities[kind.CA])
	if len(change.Reasons) > 0 {
		c.Changes = append(c.Changes, change)
	}
	if kind.Verifier != "" && !c.staysBroken(kind) {
		c.Logins = append(c.Logins, kind.ID())
	}
}

// blockIfEnding fails the run for a credential that is left alone, once it is broken or about to end.
func (c *hostCheck) blockIfEnding(kind Kind, credential state.Credential, cause finding.Code) {
	if credential.WithoutCertificate() {
		return
	}
	faults := rules.CheckFiles(credential.Pair)
	if leaf := credential.Leaf(); leaf != nil {
		want := rules.Leaf{Identity: pki.Identity{Validity: c.want.Validity}, RenewBefore: rules.Life(leaf, c.want.Validity) / 10}
		faults = append(faults, rules.CheckDates(want, leaf, credential.Path(), nil, c.now)...)
	}
	for _, fault := range faults {
		c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: cause, Name: kind.ID()})
	}
}

// noteUnused names the pair that Kubespray gave a worker for a plugin that never reads it, for as long as etcd lets it in.
func (c *hostCheck) noteUnused(credential state.Credential) {
	if credential.Works(c.host.Authorities[EtcdCA].Cert.Certs, c.now) {
		c.warn(finding.New(finding.UnusedKey, credential.Key.Path, "no network plugin uses it, and it lets this worker's root read and "+
			"write all of etcd. It is not renewed, and a rotation of etcd-ca shuts it out"))
	}
}

// foreign says why a credential is not this host's to hold, or "".
func (c *hostCheck) foreign(kind Kind, credential state.Credential) string {
	switch leaf := credential.Leaf(); {
	case credential.Config != nil && credential.Config.Foreign:
		return "it has only other clusters' logins; move it away to get this cluster's"
	case kind.Component == Kubelet:
		if c.host.Kubelet.NodeName != c.want.NodeName {
			return "the kubelet is node " + c.host.Kubelet.NodeName + " and the inventory says " + c.want.NodeName + "; set kube_override_hostname"
		}
	case !c.want.ControlPlane:
		if kind.Name != EtcdClientCert || !c.want.SharesEtcdClient {
			return "it belongs on a control plane; delete it and its key from this worker"
		}
	case kind.Component == KubeadmEtcd && leaf != nil:
		if name := leaf.Subject.CommonName; name != c.want.NodeName && c.want.nodeNames[name] {
			return "it is the certificate of " + name + "; delete it and its key to get this host's own"
		}
	}
	return ""
}

// issuers returns the CA that would sign, then the others that the control planes trust.
func (c *hostCheck) issuers(ca CA) (issuers pki.Certs, trusted bool) {
	authority := c.authorities[ca]
	held := c.host.Authorities[ca].Cert.Certs
	return slices.Concat(pki.Certs{authority.Cert}, authority.Trusted), held.HasCA(authority.Cert) || held.HasCA(authority.shift.other)
}

// checkLeftovers finds what an interrupted run left, and keys that other users can read.
// A key whose request may be with the outside signer stays.
func checkLeftovers(change *Change, credential state.Credential, authority Authority) {
	switch {
	case credential.Interrupted():
		change.Reasons = append(change.Reasons,
			finding.New(finding.Interrupted, credential.Key.Path, "an interrupted run left its new key staged"))
		change.write(credential.Key.Path)
	case credential.Staged != "" && change.Issue == nil && !authority.mayBeAsked:
		change.Reasons = append(change.Reasons, finding.New(finding.Interrupted, credential.Key.Path, "an interrupted run left an unused key"))
	}
	if unsafe := rules.CheckMode(credential.Key.File, true); len(unsafe) > 0 {
		change.Reasons = append(change.Reasons, unsafe...)
		change.Modes = map[string]fs.FileMode{credential.Key.Path: credential.Key.SafeMode(true)}
	}
}
