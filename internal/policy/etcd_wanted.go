package policy

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
)

// BadInventory is the code for variables or host names that cannot work.
const BadInventory Code = "bad_inventory"

// memberNames are the names that all members' certificates share.
type memberNames struct {
	main, second pki.Names
	// live are in use by the running cluster, whatever the inventory says.
	live pki.Names
}

func (c EtcdCluster) memberNames() (memberNames, error) {
	var names memberNames
	for _, host := range c.where(func(h EtcdHost) bool { return h.Vars.IsMember() }) {
		report := host.Report
		if report == nil {
			report = &EtcdReport{}
		}
		main, second, err := host.Vars.MemberNames(report.Addresses)
		if err != nil {
			return names, Refuse(BadInventory, "correct the variable", "%s: %v", host.Name, err)
		}
		names.main, names.second = names.main.With(main), names.second.With(second)
		for _, process := range report.Processes {
			names.live = names.live.With(process.Advertised, process.Cluster.Hosts())
		}
	}
	return names, nil
}

// checkHostNames refuses two hosts whose files would collide, such as a's key and the certificate of a-key.
func (c EtcdCluster) checkHostNames() error {
	all := c.Groups.All()
	for _, name := range all {
		if other, isKey := strings.CutSuffix(name, "-key"); isKey && slices.Contains(all, other) {
			return Refuse(BadInventory, "rename one of them", "the hosts %s and %s would share the file %s", other, name, NodeCert.CertName(name))
		}
	}
	return nil
}

// wanter turns the cluster's authority into each host's wanted state.
type wanter struct {
	EtcdCluster
	names memberNames
	now   time.Time
	// known are the CAs from whose leaves names may be carried over.
	known        pki.Certs
	allAnswered  bool
	allHostNames []string
	owners       keyOwners
}

func (c EtcdCluster) wanter(authority Authority) (wanter, error) {
	names, err := c.memberNames()
	if err == nil {
		err = c.checkHostNames()
	}
	return wanter{
		EtcdCluster: c, names: names, now: c.Now(), known: authority.cas(),
		allAnswered: len(c.absentMembers()) == 0, allHostNames: c.Groups.All(), owners: c.keyOwners(),
	}, err
}

// base wants nothing of the CA or the leaves yet.
func (w wanter) base(host EtcdHost) EtcdWanted {
	want := EtcdPlaces(host.Vars, host.Report.Referenced)
	want.Now, want.TakenKeys = w.now, w.owners.takenFrom(host)
	return want
}

// EtcdPlaces says where a host's files are and how new ones are made.
func EtcdPlaces(vars inventory.Etcd, referenced []string) EtcdWanted {
	want := EtcdWanted{
		Host: string(vars.Name), Dir: vars.CertDir, Owner: vars.Owner, Group: vars.Group, Key: vars.Key(),
		Referenced: referenced, PluginDirs: []string{vars.CalicoCertDir, vars.CiliumCertDir},
	}
	if vars.IsControlPlane() {
		want.ControlPlanes = vars.Cluster.ControlPlanes()
	}
	return want
}

// withLeaves wants every leaf of the host, from the issuers.
func (w wanter) withLeaves(host EtcdHost, issuers pki.Certs, exact bool) (EtcdWanted, error) {
	want := w.base(host)
	want.Issuers, want.Leaves = issuers, map[Kind]Leaf{}
	for _, kind := range host.kinds() {
		leaf := Leaf{
			Identity: EtcdIdentity(kind, host.Name, nil, host.Vars.Validity()),
			Exact:    exact, RenewBefore: time.Duration(host.Vars.RenewBefore),
		}
		if kind == MemberCert {
			var err error
			if leaf, err = w.memberLeaf(host, leaf); err != nil {
				return want, err
			}
		}
		want.Leaves[kind] = leaf
	}
	return want, nil
}

func (w wanter) memberLeaf(host EtcdHost, leaf Leaf) (Leaf, error) {
	shared, err := host.Vars.SharedNames()
	if err != nil {
		return leaf, Refuse(BadInventory, "correct the variable", "%s: %v", host.Name, err)
	}
	old := host.memberLeaf()
	leaf.Required = shared.With(w.names.main)
	// Kubespray before 2.28 wrote no IPv6 address at all, and its files are adopted as they are.
	if slices.Contains(pki.NamesOf(old.Leaf()), "::1") {
		leaf.Required = leaf.Required.With(w.names.second)
	}
	leaf.Identity.Names = leaf.Required.With(w.names.second, pki.Names{"::1"}, w.names.live)
	// An absent member's addresses may be known from nowhere but the certificate.
	leaf.Exact = leaf.Exact && w.allAnswered
	return leaf.WithKeptNames(old, w.known), nil
}

// ordinary is what a run that only converges wants. During a rotation it leaves the CA files as they are.
func (w wanter) ordinary(host EtcdHost, authority Authority, force bool) (EtcdWanted, error) {
	issuers := only(authority.cas(), func(ca *x509.Certificate) bool { return ca == authority.Signer || w.everywhere(ca) })
	force = force && host.Vars.Force
	want, err := w.withLeaves(host, issuers, force || host.Vars.Prune)
	want.Force, want.Prune, want.Rekey = force, host.Vars.Prune, authority.Next != nil
	want.Trust, want.Fresh = pki.Certs{authority.Signer}, issuers
	if want.Prune && len(host.Report.Dir.Copies) > 0 {
		want.Known = w.allHostNames
	}
	if host.Vars.IsMember() && authority.Next == nil && len(w.holders(authority.Signer)) > 0 {
		want.KeyOf = want.Trust
	}
	return want, err
}

// HostFindings are the absent members and the wrong clocks.
func (c EtcdCluster) HostFindings() []Finding {
	const tolerated = pki.Backdate * 3 / 4
	var findings []Finding
	for _, name := range c.absentMembers() {
		why := "no answer"
		for _, host := range c.where(func(h EtcdHost) bool { return h.Name == name && h.Problem != "" }) {
			why = strings.TrimSpace(host.Problem)
		}
		findings = append(findings, found(HostAbsent, name, "this member's names are kept and its files are not checked: %.300s", why))
	}
	var skewed []string
	skew := c.skew()
	for _, host := range c.Hosts {
		if off := host.Skew - skew; host.Report != nil && off.Abs() > tolerated {
			skewed = append(skewed, fmt.Sprintf("%s (%s)", host.Name, off.Round(time.Minute)))
		}
	}
	if skewed != nil {
		findings = append(findings, found(ClockSkew, some(skewed), "the clock differs from the cluster's; new certificates are backdated by %s only", pki.Backdate))
	}
	return findings
}
