package plan

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// ControllerName stands for Ansible's controller among the hosts. No inventory can have such a name.
const ControllerName = "(controller)"

// ControllerFile is a kubeconfig on the controller, with what is declared of it.
type ControllerFile struct {
	state.Credential
	// Others are its other contexts. Credential is the current one, until the planner has picked.
	Others []state.Credential `json:",omitempty"`
	// User is "" for Kubespray's copy of admin.conf, which keeps the subject that it has.
	User, Server string
	// ServerName is the name or address in Server.
	ServerName string `json:",omitempty"`
	Groups     []string
	Validity   time.Duration
}

// IsDeclared is false for Kubespray's copy of admin.conf.
func (f ControllerFile) IsDeclared() bool { return f.User != "" }

// Picked has each file with this cluster's login in it as its Credential.
func (p Plan) Picked(files []ControllerFile) []ControllerFile {
	files = slices.Clone(files)
	for i, file := range files {
		fits := func(subject pkix.Name) bool { return subject.CommonName == file.User }
		if !file.IsDeclared() {
			fits = KindNamed(AdminConf).Fits
		}
		files[i].Credential = PickLogin(append([]state.Credential{file.Credential}, file.Others...), fits, p.Authorities[ClusterCA].Trusted, nil)
	}
	return files
}

// withKubeconfigs adds the controller's work. In a rotation that follows the control planes' files, one round behind.
func (r Round) withKubeconfigs(cluster Cluster, goal Goal) (Round, error) {
	now, standing := cluster.Now(), Plan{fleet: newFleet(cluster.Nodes)}
	standing.settleAuthorities(cluster.Nodes, cluster.Signer, nil, now)
	standing.fleet.settings.Force = standing.fleet.settings.Force && goal.Name == "converge"
	cluster.Kubeconfigs = standing.Picked(cluster.Kubeconfigs)
	verdict := standing.CheckKubeconfigs(cluster.Kubeconfigs, now)
	for _, warning := range verdict.Warnings {
		r.Warnings = append(r.Warnings, warning.String())
	}
	r.Hosts, r.kubeconfigs = with(r.Hosts, ControllerName, verdict), cluster.Kubeconfigs
	if len(verdict.Changes) > 0 {
		r.Work = with(r.Work, ControllerName, Work{
			Changes: verdict.Changes, Now: now, OnController: true, Running: slices.ContainsFunc(r.ControlPlanes, Node.runsAPIServer),
		})
		r.Pending = true
	}
	if len(verdict.Blocked) == 0 {
		return r, nil
	}
	if r.Undone = r.Unrepaired(r.Targets); goal.Name != "converge" {
		return r, r.Undone
	}
	return r, nil
}

func with[V any](byHost map[string]V, host string, value V) map[string]V {
	all := map[string]V{host: value}
	maps.Copy(all, byHost)
	return all
}

// CheckKubeconfigs judges the controller's files, once they are Picked.
func (p Plan) CheckKubeconfigs(files []ControllerFile, now time.Time) Verdict {
	c := controllerCheck{authority: p.Authorities[ClusterCA], fleet: p.fleet, now: now}
	for _, file := range files {
		switch why := c.foreign(file); {
		case c.authority.Cert == nil:
			c.Warnings = append(c.Warnings, finding.New(finding.NotJoined, file.Path(), "it waits until the cluster has a CA"))
		case why == "":
			c.check(file)
		case file.IsDeclared():
			fault := finding.New(finding.ForeignCertificate, file.Path(), "it is left alone, because %s", why)
			c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.NotOurs})
		default:
			c.Notes = append(c.Notes, finding.New(finding.NotOurs, file.Path(), "it is left alone, because %s", why))
		}
	}
	return c.Verdict
}

type controllerCheck struct {
	authority Authority
	fleet     *fleet
	now       time.Time
	Verdict
}

// foreign says why the file may be of use to someone else, or is "".
func (c *controllerCheck) foreign(file ControllerFile) string {
	config := file.Config
	switch ours := slices.Concat(c.authority.Trusted, rules.Filter(config.CA, c.fleet.ledger.Retires)); {
	case !config.Exists:
		return ""
	case config.Problem != "":
		return config.Problem
	case !config.Embeds || file.Cert.Certs.Issuer(ours) == nil:
		return "none of its contexts embeds a login of this cluster"
	case file.IsDeclared() && file.Leaf().Subject.CommonName != file.User:
		return fmt.Sprintf("it is the login of %q", file.Leaf().Subject.CommonName)
	default:
		return ""
	}
}

func (c *controllerCheck) check(file ControllerFile) {
	change := Change{Name: file.Path(), Path: file.Path(), User: file.User, Context: file.Config.Context,
		Before: rules.DescribeCert(file.Leaf())}
	if reasons := c.reasonsToIssue(file); len(reasons) > 0 && !c.order(&change, file, reasons) {
		return
	}
	if cas := c.trusted(file.Config.CA); !sameCerts(cas, file.Config.CA) {
		change.CA = cas
		change.Before, change.After = change.Before+describeCAs(file.Config.CA), change.After+describeCAs(cas)
		change.note(file.Config.Exists, finding.EmbeddedOldCA, "it holds other CAs than it should")
	}
	server := cmp.Or(file.Server, file.Config.Server, c.fleet.settings.WorkerServer(false, c.fleet.first))
	if name := cmp.Or(file.Config.TLSServerName, file.ServerName, file.Config.ServerName.String()); file.IsDeclared() &&
		!c.fleet.serves(name) {
		fault := finding.New(finding.MissingNames, file.Path(),
			"it could not connect, since no certificate of the API servers has the name %s", name)
		c.Blocked = append(c.Blocked, Blocked{Finding: fault, Cause: finding.ServerDiffers})
		return
	}
	if server != file.Config.Server {
		change.Server, change.After = server, change.After+"server: "+server+"\n"
		change.note(file.Config.Exists, finding.ServerDiffers, "it names another server than the inventory")
	}
	if unsafe := rules.CheckMode(file.Config.File, true); unsafe != nil {
		change.Reasons, change.Modes = append(change.Reasons, unsafe...), map[string]fs.FileMode{file.Path(): file.Config.SafeMode(true)}
	}
	if len(change.Reasons) > 0 {
		c.Changes = append(c.Changes, change)
	}
}

// serves reports a name that the API servers prove, or will once this run is over. With none to look at, any may do.
func (f *fleet) serves(name string) bool {
	wanted, _ := f.settings.APIServerNames()
	return len(f.served) == 0 || len(ValidNames(name).Without(wanted.With(f.addresses))) == 0 ||
		slices.ContainsFunc(f.served, func(chain pki.Certs) bool { return chain.Leaf().VerifyHostname(name) == nil })
}

func (change *Change) note(applies bool, code finding.Code, message string) {
	if applies {
		change.Reasons = append(change.Reasons, finding.New(code, change.Path, "%s", message))
	}
}

func (c *controllerCheck) identity(file ControllerFile) pki.Identity {
	life := cmp.Or(file.Validity, time.Duration(c.fleet.settings.Validity))
	identity := pki.Identity{CommonName: file.User, Organization: file.Groups, Usages: rules.Client, Validity: life}
	if !file.IsDeclared() {
		identity.CommonName, identity.Organization = file.Leaf().Subject.CommonName, file.Leaf().Subject.Organization
	}
	return identity
}

func (c *controllerCheck) reasonsToIssue(file ControllerFile) []finding.Finding {
	settings, leaf, want := c.fleet.settings, file.Leaf(), rules.Leaf{Identity: c.identity(file)}
	switch other := c.authority.shift.other; {
	case leaf == nil:
		return finding.One(finding.Missing, file.Path(), "it does not exist")
	case other != nil && pki.SignedBy(leaf, other):
		return finding.One(finding.Rotated, file.Path(), "its key and its CA are being replaced")
	case !rules.SameSet(leaf.Subject.Organization, want.Identity.Organization):
		return finding.One(finding.WrongIdentity, file.Path(), "it is for %q, not for %s", leaf.Subject, want.Identity.Subject())
	case settings.Force:
		return finding.One(finding.Forced, file.Path(), "kube_certs_force is set")
	}
	if want.RenewBefore = min(leaf.NotAfter.Sub(leaf.NotBefore), want.Identity.Validity) / 3; file.Validity == 0 {
		want.RenewBefore = cmp.Or(time.Duration(settings.RenewBefore), want.RenewBefore)
	}
	policy := rules.Filter(rules.Policy{Key: settings.KeySpec(), Life: want.Identity.Validity}.Check(file.Cert), func(f finding.Finding) bool {
		return settings.Enforce || f.Code == finding.LifeTooLong && file.Validity != 0
	})
	return append(rules.CheckLeaf(want, file.Pair, pki.Certs{c.authority.Cert}, c.now), policy...)
}

// order always asks for a new key: such a file is copied about, and nothing else would ever replace it.
func (c *controllerCheck) order(change *Change, file ControllerFile, reasons []finding.Finding) (possible bool) {
	authority, identity := c.authority, c.identity(file)
	if cause := authority.obstacle(c.now); cause != "" {
		reasons[0].Message += ", and ca.crt cannot renew it: " + obstacles[cause].why
		if file.IsDeclared() {
			c.Blocked = append(c.Blocked, Blocked{Finding: reasons[0], Cause: cause})
		} else {
			c.Warnings = append(c.Warnings, reasons[0])
		}
		return false
	}
	issue := Issue{CA: ClusterCA, SignedWith: authority.shift.files, Replaces: pki.Serial(file.Leaf())}
	issue.Identity, issue.NewKey, issue.Chain = identity, c.fleet.settings.KeySpec(), authority.shift.logins.certs
	issue.Ends, issue.Description = pki.LeafEnd(authority.Cert, identity.Validity, c.now), rules.DescribeNew(identity, authority.Cert, c.now)
	issue = authority.sign(issue, c.fleet.settings.Enforce || file.Validity != 0)
	issue.Issuers = pki.Certs{authority.Cert}
	change.Issue, change.Reasons, change.After = &issue, reasons, issue.Description
	return true
}

// trusted is what a kubeconfig has to trust. A CA that its owner added, as for a load balancer, stays.
func (c *controllerCheck) trusted(held pki.Certs) pki.Certs {
	cas := slices.Clone(rules.Filter(held, c.fleet.ledger.Keeps))
	for _, ca := range []*x509.Certificate{c.authority.Cert, c.authority.shift.other} {
		switch i := slices.IndexFunc(cas, func(cert *x509.Certificate) bool { return pki.SameCA(cert, ca) }); {
		case ca == nil, c.fleet.ledger.Retires(ca):
		case i < 0:
			cas = append(cas, ca)
		case rules.Outlasts(ca, cas[i], c.now):
			cas[i] = ca
		}
	}
	return cas
}
