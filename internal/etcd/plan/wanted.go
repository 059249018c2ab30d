package plan

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// memberNames are the names that all members' certificates share.
type memberNames struct {
	main, second pki.Names
	// live are in use by the running cluster, whatever the inventory says.
	live pki.Names
	// dialled may be in use, so a certificate that has one keeps it.
	dialled pki.Names
}

func (c Cluster) memberNames() (memberNames, error) {
	var names memberNames
	for _, host := range rules.Filter(c.answered(), Host.trusted) {
		names.dialled = names.dialled.With(host.Report.Dialled)
	}
	for _, host := range c.where(func(h Host) bool { return h.Vars.IsMember() }) {
		report := host.Report
		if report == nil {
			report = &Report{}
		}
		main, second, err := host.Vars.MemberNames(report.Addresses)
		if err != nil {
			return names, finding.Refuse(finding.BadInventory, "correct the variable", "%s: %v", host.Name, err)
		}
		names.main, names.second = names.main.With(main), names.second.With(second)
		for _, process := range report.Processes {
			names.live = names.live.With(process.Advertised, process.Cluster.Hosts())
		}
	}
	return names, nil
}

// checkHostNames refuses two hosts whose files would collide, such as a's key and the certificate of a-key.
func (c Cluster) checkHostNames() error {
	all := c.Groups.All()
	for _, name := range all {
		if other, isKey := strings.CutSuffix(name, "-key"); isKey && slices.Contains(all, other) {
			return finding.Refuse(finding.BadInventory, "rename one of them",
				"the hosts %s and %s would share the file %s", other, name, NodeCert.CertName(name))
		}
	}
	return nil
}

// wanter turns the cluster's authority into each host's wanted state.
type wanter struct {
	Cluster
	names memberNames
	now   time.Time
	// known are the cluster's own CAs, and admitted all that its members trust. With replacing, its own CA is lost.
	known, admitted pki.Certs
	replacing       bool
	// rotating is set for the phases of a rotation.
	rotating bool
	ledger   state.Ledger
	// labels are the inventory's names as Kubespray puts them into a subject.
	labels                map[string]bool
	processes             []state.EtcdProcess
	allAnswered, hasUsers bool
	owners                keyOwners
	shared                map[string][]string
	access                rules.Access
}

func (c Cluster) wanter(authority Authority) (wanter, error) {
	names, err := c.memberNames()
	w := wanter{
		Cluster: c, names: names, now: c.Now(), ledger: c.ledger(), labels: map[string]bool{},
		allAnswered: len(c.absentMembers()) == 0, owners: c.keyOwners(), shared: c.sharedFiles(), access: rules.NewAccess(),
		hasUsers: c.hasUsers(),
	}
	if authority.Retiring {
		w.ledger = w.ledger.Noting(authority.Old, true, w.now)
	}
	w.known = rules.Filter(authority.cas(), w.ledger.Keeps)
	w.admitted = rules.Filter(c.candidates(), func(ca *x509.Certificate) bool { return w.ledger.Keeps(ca) && c.mostly(ca) })
	for _, name := range c.Groups.All() {
		label, _, _ := strings.Cut(name, ".")
		w.labels[label] = true
	}
	for _, member := range c.Members() {
		w.processes = append(w.processes, member.Report.Processes...)
	}
	return w, cmp.Or(err, c.checkHostNames())
}

// base wants nothing of the CA or the leaves yet.
func (w wanter) base(host Host) Wanted {
	want := host.Places(host.Report.Referenced)
	want.Now, want.TakenKeys, want.Shared, want.InUse = w.now, w.owners.takenFrom(host), w.shared[host.Name], host.Report.Dir.inUse()
	want.SawCA, want.SawNext = Holding(host.Report.Dir.CA.Cert), Holding(host.Report.Dir.Next.Cert)
	want.KeepsUsers, want.Rotating = w.hasUsers && host.trusted(), w.rotating
	if host.Vars.IsMember() {
		want.Ledger = w.ledger
	}
	return want
}

// trusting wants the CAs in ca.pem, and no retired one.
func (w wanter) trusting(host Host, cas ...*x509.Certificate) Wanted {
	want := w.base(host)
	w.setTrust(&want, host, cas)
	return want
}

func (w wanter) setTrust(want *Wanted, host Host, cas pki.Certs) {
	want.Trust = cas
	want.Distrust = rules.Filter(slices.Concat(host.bundle(), host.Report.Dir.TrustStore.Certs), w.ledger.Retires).Unique()
	// A run may have been killed after ca.pem. The gate would then take the old CA's copies for clients.
	want.Sweep = len(want.Distrust) > 0 || len(w.ledger) > 0 && host.loadsOtherCAs()
}

func (h Host) loadsOtherCAs() bool {
	for port := range h.ports {
		if len(port.Subjects) > len(rules.Filter(port.CA.Certs.Unique(), func(ca *x509.Certificate) bool { return !port.Rejects(ca) })) {
			return true
		}
	}
	return false
}

// Places says where a host's files are and how new ones are made.
func Places(vars inventory.Etcd, referenced []string) Wanted {
	want := Wanted{
		Host: string(vars.Name), Dir: vars.CertDir, Owner: vars.Owner, Group: vars.Group, Key: vars.Key(),
		Referenced: referenced, PluginDirs: []string{vars.CalicoCertDir, vars.CiliumCertDir},
	}
	if vars.IsControlPlane() {
		want.ControlPlanes = vars.Cluster.ControlPlanes()
	}
	return want
}

// ordinary is what a run that only converges wants. It takes a rotation no further, but mends what a host has lost of it.
func (w wanter) ordinary(authority Authority, force bool) func(Host) (Wanted, error) {
	signer, holders := authority.Signer, w.holders(authority.Signer)
	issuers := rules.Filter(authority.cas(), func(ca *x509.Certificate) bool {
		return ca == signer || w.ledger.Keeps(ca) && w.everywhere(ca)
	})
	// One member signs and hands keys over, so it must have both.
	nextKeyAtHand := authority.Next != nil && slices.ContainsFunc(holders, func(h Host) bool { return h.Report.Dir.HoldsKey(authority.Next) })
	return func(host Host) (Wanted, error) {
		force, redate := force && host.Vars.Force, force && host.Redate
		want, err := w.withLeaves(host, issuers, force || host.Vars.Prune)
		want.Force, want.Redate, want.Prune, want.Fresh = force, redate, host.Vars.Prune, issuers
		w.setTrust(&want, host, pki.Certs{signer})
		// A key from the time of a retired CA may be why it was retired.
		want.Rekey = authority.Next != nil || len(w.ledger) > 0
		want.Keyless, want.Awaits = want.Outside && authority.Next == nil && len(w.ledger) > 0, w.signsOutside(authority.Next)
		switch {
		case !host.Vars.IsMember():
		case authority.Next == nil || authority.Retiring:
			want.Unstage = authority.Next == nil && w.ledger.Retires(host.stagedCA())
			if len(holders) > 0 {
				want.KeyOf = want.Trust
			}
		default:
			want.Next, want.Retiring = pki.Certs{authority.Next}, pki.Certs{authority.Old}
			if nextKeyAtHand {
				want.NextKeyOf = want.Next
			}
		}
		return want, err
	}
}

// repair has work for the members that could not be restarted with the pair that they have. A change of the CA begins with it.
func (w wanter) repair(authority Authority) (Plan, error) {
	broken := func(h Host) bool { return len(h.Report.Processes) > 0 && !w.canRestart(h) }
	if !slices.ContainsFunc(w.targets(), broken) {
		return Plan{}, nil
	}
	w.rotating = false
	ordinary := w.ordinary(authority, false)
	planned, err := w.round("repair", func(h Host) (Wanted, error) {
		if broken(h) {
			return ordinary(h)
		}
		return w.base(h), nil
	})
	planned.addRestarts(w.Cluster, onDrift)
	planned.Restarts, planned.Again = rules.Filter(planned.Restarts, func(r Restart) bool { return broken(r.Host) }), true
	return planned, err
}

// HostFindings are the absent members and the wrong clocks.
func (c Cluster) HostFindings() []finding.Finding {
	var findings []finding.Finding
	for _, name := range c.absentMembers() {
		why := "no answer"
		for _, host := range c.where(func(h Host) bool { return h.Name == name && h.Problem != "" }) {
			why = strings.TrimSpace(host.Problem)
		}
		findings = append(findings, finding.New(finding.HostAbsent, name,
			"this member's names are kept and its files are not checked: %.300s", why))
	}
	var skewed []string
	skew := c.skew()
	for _, host := range c.Hosts {
		if off := clockOff(host, skew); host.Report != nil && off != 0 {
			skewed = append(skewed, fmt.Sprintf("%s (%s)", host.Name, off))
		}
	}
	if skewed != nil {
		findings = append(findings, finding.New(finding.ClockSkew, finding.Some(skewed),
			"the clock differs from the cluster's; new certificates are backdated by %s only", pki.Backdate))
	}
	return findings
}

// clockOff is 0 for a difference that does no harm.
func clockOff(host Host, cluster time.Duration) time.Duration {
	if off := host.Skew - cluster; off.Abs() > pki.Backdate*3/4 {
		return off.Round(time.Minute)
	}
	return 0
}
