package timer

import (
	"context"
	"crypto/x509"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/audit"
	etcdapply "clustercerts/internal/etcd/apply"
	etcdlive "clustercerts/internal/etcd/live"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

func (r *run) ownEtcd(seen audit.Observation) etcdplan.Host {
	return etcdplan.Host{Name: string(r.vars.Etcd.Name), Vars: r.vars.Etcd, Report: seen.Etcd, InPlay: true}
}

// renewEtcd plans as a playbook does whose other members do not answer. It reports whether it renewed anything.
func (r *run) renewEtcd(own etcdplan.Host) (renewed bool, err error) {
	return r.renewLast(etcdplan.Cluster{Groups: own.Vars.Cluster, Hosts: []etcdplan.Host{own}})
}

// renewClients plans for each declared client apart, so that one which is refused holds up nobody else.
func (r *run) renewClients(own etcdplan.Host) (err error) {
	own.InPlay = false
	for i, survey := range audit.GatherClients(r.vars, r.settings.Clients) {
		member := etcdplan.Cluster{Groups: own.Vars.Cluster, Hosts: []etcdplan.Host{own}}
		cluster, failure := etcdapply.AddClients(member, r.settings.Clients[i:i+1], []audit.Client{survey})
		switch {
		case failure != nil:
		case survey.Report == nil:
			failure = cluster.CheckClientsSeen()
		default:
			_, failure = r.renewLast(cluster)
		}
		err = errors.Join(err, failure)
	}
	return err
}

// renewLast renews the last of the cluster's hosts. The first is this machine, which signs.
func (r *run) renewLast(cluster etcdplan.Cluster) (renewed bool, err error) {
	own, target := &cluster.Hosts[0], &cluster.Hosts[len(cluster.Hosts)-1]
	// Without the other members' surveys, a rehearsal cannot judge a restart. The roll's own gate asks them.
	own.Vars.Restart, cluster.Controller = "never", time.Now()
	if r.vars.ByHand || !slices.ContainsFunc(own.Report.Dir.CA.Cert.Certs, own.Report.Dir.HoldsKey) || !own.Vars.IsMember() {
		faults, err := cluster.Audit().Check(*target)
		if r.leaveUnsigned(faults); r.Force {
			r.leave(finding.New(finding.Forced, target.Vars.CertDir, "--force renews nothing there, since this host cannot sign with etcd's CA"))
		}
		return false, err
	}
	key := keyToRebuild(*target)
	target.Redate, target.Vars.KeyType, target.Vars.KeySize = r.Force, key.Type, key.Bits
	planned, err := etcdplan.Next(cluster, etcdplan.Goal{Goal: job.Goal{Name: "converge"}, Planner: own.Name})
	if err != nil || len(planned.Orders) == 0 {
		return false, err
	}
	order := r.narrowEtcd(planned.Orders[0])
	if len(order.Changes) == 0 {
		return false, nil
	}
	if err := r.carryOut(order, own.Vars.CertDir); err != nil || r.Check {
		return err == nil, err
	}
	return true, r.connect(planned.Checks)
}

// keyToRebuild is of the kind that was lost. Where its certificate is gone too, the host's other leaves or the CA tell.
func keyToRebuild(host etcdplan.Host) pki.KeySpec {
	var keyless, whole []*x509.Certificate
	for _, kind := range slices.Sorted(maps.Keys(host.Report.Dir.Leaves)) {
		if pair := host.Report.Dir.Leaves[kind]; pair.Key.ID.Fits(pair.Leaf()) {
			whole = append(whole, pair.Leaf())
		} else {
			keyless = append(keyless, pair.Leaf())
		}
	}
	return pki.SpecOf(host.Vars.Key(), slices.Concat(keyless, whole, host.Report.Dir.CA.Cert.Certs)...)
}

func (r *run) leaveUnsigned(faults []finding.Finding) {
	for _, fault := range faults {
		if isAboutDates(fault) || isDamage(fault) {
			fault.Message += ", and this host cannot sign with etcd's CA"
		}
		r.leave(fault)
	}
}

// narrowEtcd wants nothing of the CA, and of the leaves only new dates or a repair. Links follow the pair that they stand for.
func (r *run) narrowEtcd(order etcdplan.Order) etcdplan.Order {
	all, dir := order.Wanted, order.Host.Report.Dir
	want := order.Host.Places(all.Referenced)
	want.Now, want.Issuers, want.Proof, want.Leaves = all.Now, all.Issuers, all.Proof, map[etcdplan.Kind]rules.Leaf{}
	want.InUse, want.Shared, want.KeepsUsers, want.Redate = all.InUse, all.Shared, all.KeepsUsers, all.Redate
	for _, change := range order.Changes {
		leaf, pair := all.Leaves[change.Kind], dir.Leaves[change.Kind]
		issues := change.Action == etcdplan.IssueLeaf
		switch {
		case change.Action == etcdplan.LinkAlias || change.Action == etcdplan.LinkPlugin:
			continue
		case (issues || change.Action == etcdplan.CommitKey) && r.rebuilds(change.Findings):
			if pair.Leaf() == nil {
				leaf.Identity.Names = r.withFormer(pair.Cert.Path, leaf.Identity.Names, formerNames(pair.Cert.Path, all.Issuers.Leaf()))
			}
		case len(r.renewFor(change.Findings, pair, issues && !change.NewKey && renewable(pair, leaf.Identity, all.Issuers.Leaf()))) > 0:
			leaf.Identity.Names = pki.NamesOf(pair.Leaf())
		default:
			continue
		}
		leaf.Required = nil
		want.Leaves[change.Kind] = leaf
	}
	if _, relinks := want.Leaves[etcdplan.NodeCert]; !relinks {
		r.leaveEndingAliases(all, dir)
	}
	if order.Wanted, order.Changes = want, nil; len(want.Leaves) > 0 {
		order.Changes = etcdplan.Changes(want, dir)
	}
	return order
}

// leaveEndingAliases covers another control plane's pair that the API server uses, and that ends before this host's own.
func (r *run) leaveEndingAliases(want etcdplan.Wanted, dir etcdplan.Dir) {
	for name, alias := range dir.Aliases {
		if alias.Cert.Link == "" && alias.Leaf() != nil && slices.Contains(want.Referenced, etcdplan.NodeCert.CertName(name)) {
			r.leave(rules.CheckDates(want.Leaves[etcdplan.NodeCert], alias.Leaf(), alias.Cert.Path, want.Issuers.Leaf(), want.Now)...)
		}
	}
}

func (r *run) carryOut(order etcdplan.Order, signerDir string) error {
	for _, change := range order.Changes {
		if change.NewKey && !r.rebuilds(change.Findings) || change.Action == etcdplan.PlaceCAKey {
			fault := change.Findings[0]
			return finding.Refuse(fault.Code, "run etcd_certs.yml", "refusing to renew, since that takes a new key: %s", fault)
		}
	}
	if r.mended = append(r.mended, etcdplan.Reasons(order.Changes)...); r.Check {
		r.predictEtcd(order)
		return nil
	}
	r.keepReplaced()
	_, err := etcdapply.Job{Want: order.Wanted, SignsIn: signerDir, Warn: r.warn}.Run()
	return err
}

func (r *run) predictEtcd(order etcdplan.Order) {
	for _, change := range order.Changes {
		action, path := outcome.Changed, change.Name
		if !filepath.IsAbs(path) {
			path = filepath.Join(order.Wanted.Dir, path)
		}
		if change.Action == etcdplan.IssueLeaf {
			action = outcome.Renewed
		}
		if r.predict(action, path, change.Findings); change.NewKey {
			r.predict(outcome.Changed, order.Host.Report.Dir.Leaves[change.Kind].Key.Path, change.Findings)
		}
	}
}

func (r *run) connect(checks []etcdplan.Check) error {
	for _, check := range checks {
		if _, _, err := etcdapply.Check(check); err != nil {
			return err
		}
	}
	return nil
}

// rollEtcd restarts a member only for its leaves. A CA, a setting or a binary is loaded when the operator says so.
func (r *run) rollEtcd(own etcdplan.Host, process state.EtcdProcess, renewed bool) error {
	vars := own.Vars
	drift, _ := etcdplan.Drift(process, vars.Restart == "change", own.Report.Clock)
	notOfALeaf := func(f finding.Finding) bool { return f.Code != finding.SerialDiffers && f.Code != finding.FilesNewer }
	if vars.Restart == "never" || slices.ContainsFunc(drift, notOfALeaf) || len(drift) == 0 && !renewed {
		r.leave(drift...)
		return nil
	}
	if r.Check && renewed && vars.Restart == "change" && process.Running {
		drift = append(drift, finding.New(finding.FilesNewer, process.Peer.Pair.Cert.Path, "%s started before this change", process.Service))
	}
	if r.Check && len(drift) == 0 || r.onlyDecides {
		return nil
	}
	target := etcdlive.Target{Service: process.Service, EnvFile: vars.EnvFile(process.Service), RestartCommand: vars.RestartCommand}
	target.ClientURL, target.PeerURL = etcdplan.Restart{Host: own, Service: process.Service}.UndeclaredURLs()
	config, _, err := target.Load()
	if err != nil {
		return err
	}
	unit := target.Unit()
	unit.Wait = true
	done, err := etcdlive.Roll{
		Config: config, Restart: unit.Restart, Log: unit.Journal, Policy: vars.Restart, CheckMode: r.Check, Planned: drift,
		Timeout:      time.Duration(vars.RestartTimeout) * time.Second,
		BackupPrefix: vars.BackupPrefix, Etcdctl: filepath.Join(vars.BinDir, "etcdctl"),
	}.Run(context.Background())
	for _, warning := range done.Warnings {
		r.warn("%s", warning)
	}
	if r.Check && done.Restarted {
		r.predict(outcome.Restarted, process.Service, done.Drift)
	}
	return noOutage(err)
}

// lookAgain gives the other members' timers, which may have booted with this one, the time to renew too.
func (r *run) lookAgain() audit.Observation {
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(time.Second) {
		if seen := r.machine.look(r.vars); ailingMembers(seen) == nil || !r.Unattended || time.Now().After(deadline) {
			return seen
		}
	}
}

func ailingMembers(seen audit.Observation) (faults []finding.Finding) {
	if seen.Etcd != nil {
		for _, process := range seen.Etcd.Processes {
			faults = append(faults, etcdplan.CheckWorking(process.Service, process)...)
		}
	}
	return faults
}

func (r *run) warnOfStoppedMembers(seen audit.Observation) {
	if seen.Etcd != nil {
		for _, process := range rules.Filter(seen.Etcd.Processes, func(p state.EtcdProcess) bool { return !p.Running }) {
			r.warn("%s is not running, and is not started", process.Service)
		}
	}
}
