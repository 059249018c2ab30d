package timer

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"clustercerts/internal/etcd"
	"clustercerts/internal/etcddir"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
	"clustercerts/internal/state"
)

// renewEtcd plans as a playbook does whose other members do not answer. It reports whether it renewed anything.
func (r *run) renewEtcd(own etcdpki.Host) (renewed bool, err error) {
	// Without the other members' surveys, a rehearsal cannot judge a restart. The roll's own gate asks them.
	own.Vars.Restart = "never"
	cluster := etcdpki.Cluster{Groups: own.Vars.Cluster, Hosts: []etcdpki.Host{own}, Controller: time.Now()}
	if r.vars.ByHand || !slices.ContainsFunc(own.Report.Dir.CA.Cert.Certs, own.Report.Dir.HoldsKey) || !own.Vars.IsMember() {
		faults, err := cluster.Audit().Check(own)
		r.leaveUnsigned(faults)
		return false, err
	}
	planned, err := etcdpki.Next(cluster, etcdpki.Goal{Goal: job.Goal{Name: "converge"}, Planner: own.Name})
	if err != nil || len(planned.Orders) == 0 {
		return false, err
	}
	order := r.narrowEtcd(planned.Orders[0])
	if len(order.Changes) == 0 {
		return false, nil
	}
	if err := r.carryOut(order); err != nil {
		return false, err
	}
	return true, r.connect(planned.Checks)
}

func (r *run) leaveUnsigned(faults []finding.Finding) {
	for _, fault := range faults {
		if isAboutDates(fault) {
			fault.Message += ", and this host cannot sign with etcd's CA"
		}
		r.leave(fault)
	}
}

// narrowEtcd wants nothing of the CA, and of the leaves only new dates. Links follow the pair that they stand for.
func (r *run) narrowEtcd(order etcdpki.Order) etcdpki.Order {
	all, dir := order.Wanted, order.Host.Report.Dir
	want := etcdpki.Places(order.Host.Vars, all.Referenced)
	want.Now, want.Issuers, want.Proof, want.Leaves = all.Now, all.Issuers, all.Proof, map[etcdpki.Kind]plan.Leaf{}
	want.InUse, want.Shared, want.KeepsUsers = all.InUse, all.Shared, all.KeepsUsers
	for _, change := range order.Changes {
		leaf, pair := all.Leaves[change.Kind], dir.Leaves[change.Kind]
		possible := change.Action == etcdpki.IssueLeaf && !change.NewKey && renewable(pair, leaf.Identity, all.Issuers.Leaf())
		if change.Action == etcdpki.LinkAlias || change.Action == etcdpki.LinkPlugin || len(r.renewFor(change.Findings, possible)) == 0 {
			continue
		}
		leaf.Identity.Names, leaf.Required = pki.NamesOf(pair.Leaf()), nil
		want.Leaves[change.Kind] = leaf
	}
	if _, relinks := want.Leaves[etcdpki.NodeCert]; !relinks {
		r.leaveEndingAliases(all, dir)
	}
	if order.Wanted, order.Changes = want, nil; len(want.Leaves) > 0 {
		order.Changes = etcdpki.Changes(want, dir)
	}
	return order
}

// leaveEndingAliases covers another control plane's pair that the API server uses, and that ends before this host's own.
func (r *run) leaveEndingAliases(want etcdpki.Wanted, dir etcdpki.Dir) {
	for name, alias := range dir.Aliases {
		if alias.Cert.Link == "" && alias.Leaf() != nil && slices.Contains(want.Referenced, etcdpki.NodeCert.CertName(name)) {
			r.leave(plan.CheckDates(want.Leaves[etcdpki.NodeCert], alias.Leaf(), alias.Cert.Path, want.Issuers.Leaf(), want.Now)...)
		}
	}
}

func (r *run) carryOut(order etcdpki.Order) error {
	for _, change := range order.Changes {
		if change.NewKey || change.Action == etcdpki.PlaceCAKey {
			fault := change.Findings[0]
			return finding.Refuse(fault.Code, "run etcd_certs.yml", "refusing to renew, since that takes a new key: %s", fault)
		}
	}
	job, name := etcddir.Job{Want: order.Wanted, Warn: r.warn}, order.Host.Name
	asked, err := job.Run()
	if err != nil || asked.Request == nil {
		return err
	}
	signed, err := etcddir.BatchFor(job.Want.Dir, order).Sign(map[string]signer.Request{name: *asked.Request})
	if err := errors.Join(append(signed.Warnings, err)...); err != nil {
		return err
	}
	job.Delivery = new(signed.Deliveries[name])
	_, err = job.Run()
	return err
}

func (r *run) connect(checks []etcdpki.Check) error {
	for _, check := range checks {
		if _, _, err := etcddir.Check(check); err != nil {
			return err
		}
	}
	return nil
}

// rollEtcd restarts a member only for its leaves. A CA, a setting or a binary is loaded when the operator says so.
func (r *run) rollEtcd(own etcdpki.Host, process state.EtcdProcess, renewed bool) error {
	vars := own.Vars
	drift, _ := etcdpki.Drift(process, vars.Restart == "change", own.Report.Clock)
	notOfALeaf := func(f finding.Finding) bool { return f.Code != finding.SerialDiffers && f.Code != finding.FilesNewer }
	if vars.Restart == "never" || slices.ContainsFunc(drift, notOfALeaf) || len(drift) == 0 && !renewed {
		r.leave(drift...)
		return nil
	}
	target := etcd.Target{Service: process.Service, EnvFile: vars.EnvFile(process.Service), RestartCommand: vars.RestartCommand}
	target.ClientURL, target.PeerURL = etcdpki.Restart{Host: own, Service: process.Service}.UndeclaredURLs()
	config, _, err := target.Load()
	if err != nil {
		return err
	}
	unit := target.Unit()
	unit.Wait = true
	outcome, err := etcd.Roll{
		Config: config, Restart: unit.Restart, Log: unit.Journal, Policy: vars.Restart,
		Timeout:      time.Duration(vars.RestartTimeout) * time.Second,
		BackupPrefix: vars.BackupPrefix, Etcdctl: filepath.Join(vars.BinDir, "etcdctl"),
	}.Run(context.Background())
	for _, warning := range outcome.Warnings {
		r.warn("%s", warning)
	}
	return err
}
