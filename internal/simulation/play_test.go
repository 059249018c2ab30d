package simulation

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
)

// command is one ansible-playbook command.
type command struct {
	goal, until    string
	consent, force bool
	// keepsAPI withholds the consent to restart the only API server.
	keepsAPI bool
	// skip are the hosts outside --limit.
	skip []string
	// killAfter is the number of steps after which the run dies, or 0.
	killAfter int
}

var errKilled = errors.New("killed")

// run plays the role: survey, plan, request, install, revive, restart, API servers, and again.
type run struct {
	*fleet
	command
	steps int
	// afterStep sees the fleet whenever it is at rest between two steps.
	afterStep func(what string)
	// ownDrift is true once the run has changed a file that a member reads at start.
	ownDrift bool
	// blind is true where a member runs without a pair: what it trusts cannot be seen until it has one again.
	blind    bool
	finished bool
	record   *job.Record
}

func (r *run) step(format string, args ...any) error {
	r.afterStep(fmt.Sprintf(format, args...))
	if r.steps++; r.steps == r.killAfter {
		return errKilled
	}
	return nil
}

func (r *run) play() error {
	return r.playFor(etcdplan.Goal{Goal: job.Goal{Name: r.goal, Until: r.until}})
}

func (r *run) playFor(goal etcdplan.Goal) error {
	goal.DryRun = goal.OnlyLooks()
	for range job.MaxRounds {
		plan, err := r.plan(goal)
		if r.record = plan.Record; goal.DryRun {
			return err
		}
		if err == nil {
			err = r.round(plan)
		}
		if r.finished = plan.Phase == "finish"; err != nil || !plan.Again {
			return err
		}
		goal.Goal = goal.After(plan.Phase)
	}
	return errors.New("the run does not end")
}

func (r *run) plan(goal etcdplan.Goal) (etcdplan.Plan, error) {
	cluster := r.survey(r.command)
	planners := cluster.Members()
	rank := func(h etcdplan.Host) string {
		return fmt.Sprint(!h.InPlay, !slices.ContainsFunc(h.Report.Dir.CA.Cert.Certs, h.Report.Dir.HoldsKey))
	}
	slices.SortStableFunc(planners, func(a, b etcdplan.Host) int { return slices.Compare([]byte(rank(a)), []byte(rank(b))) })
	if len(planners) > 0 {
		goal.Planner = planners[0].Name
	}
	plan, err := etcdplan.Next(cluster, goal)
	if err != nil || plan.NeedsCA == nil {
		return plan, err
	}
	request, validity := *plan.NeedsCA, planners[0].Vars.CAValidity()
	ca := pki.ImagineCA(etcdplan.CAName, r.label(), validity, cluster.Now())
	if request.Renew != nil {
		ca = pki.ImagineRenewal(request.Renew, validity, cluster.Now())
	}
	if plan, err = etcdplan.Next(cluster, request.Fulfil(ca, planners[0].Report, goal)); err != nil || request.Renew != nil || goal.DryRun {
		return plan, err
	}
	if plan.NeedsCA != nil {
		return plan, errors.New("the new CA did not settle the plan")
	}
	return plan, r.storeCA(r.host(goal.Planner), ca, request)
}

func (r *run) storeCA(h *host, ca *x509.Certificate, request etcdplan.CARequest) error {
	cert, key := etcdplan.CAFile, etcdplan.CAKeyFile
	if request.AsNext {
		cert, key = etcdplan.NextCAFile, etcdplan.NextCAKeyFile
	}
	h.disk.ledger = h.disk.ledger.Merged(request.Ledger)
	h.disk.certs[cert], h.disk.keys[key], h.disk.written[cert] = pki.Certs{ca}, ca.PublicKey, r.tick(h)
	return r.step("%s: store %s", h.name, cert)
}

func (r *run) round(plan etcdplan.Plan) error {
	// Hosts that need no signature are done with the first task. One member follows, then the rest.
	orders := slices.Clone(plan.Orders)
	turn := func(o etcdplan.Order) string {
		asks := slices.ContainsFunc(o.Changes, func(c etcdplan.Change) bool { return o.NeedsKeyOf(c) != nil })
		return fmt.Sprint(asks, o.Host.Name != plan.First)
	}
	slices.SortStableFunc(orders, func(a, b etcdplan.Order) int { return slices.Compare([]byte(turn(a)), []byte(turn(b))) })
	for _, order := range orders {
		if err := r.carryOut(order, plan); err != nil {
			return err
		}
	}
	for _, revival := range plan.Revivals {
		r.start(r.host(revival.Host.Name))
	}
	if len(plan.Revivals) > 0 {
		if err := r.step("revive"); err != nil {
			return err
		}
	}
	for _, restart := range plan.Restarts {
		if err := r.roll(r.host(restart.Host.Name)); err != nil {
			return err
		}
	}
	for _, server := range plan.APIServers {
		r.start(r.host(server.Name))
		if err := r.step("%s: restart the API server", server.Name); err != nil {
			return err
		}
	}
	return nil
}

// carryOut decides again on the host, as etcd_cert does.
func (r *run) carryOut(order etcdplan.Order, plan etcdplan.Plan) error {
	h, want := r.host(order.Host.Name), order.Wanted
	for _, change := range etcdplan.Changes(want, h.observe()) {
		if ca := order.NeedsKeyOf(change); ca != nil && !r.host(plan.Signer).observe().HoldsKey(ca) {
			return fmt.Errorf("the signer %s lacks the key that %s on %s needs", plan.Signer, change.Name, h.name)
		}
		r.apply(h, want, change)
		h.backups = append(h.backups, h.disk.copy())
		if err := r.step("%s %s/%s", plan.Phase, h.name, change.Name); err != nil {
			return err
		}
	}
	want.Force = false
	if left := etcdplan.Changes(want, h.observe()); len(left) > 0 {
		return fmt.Errorf("after the change, this is still wrong on %s: %s", h.name, left[0].Findings[0])
	}
	return nil
}

func (r *run) apply(h *host, want etcdplan.Wanted, change etcdplan.Change) {
	d, key := &h.disk, change.Kind.KeyName(h.name)
	switch change.Action {
	case etcdplan.WriteCerts:
		d.certs[change.Name], d.written[change.Name] = change.Certs, r.tick(h)
		r.ownDrift = r.ownDrift || h.isMember() && h.process.running && change.Name == etcdplan.CAFile
	case etcdplan.WriteLedger:
		d.ledger = d.ledger.Merged(want.Ledger)
	case etcdplan.PlaceCAKey:
		d.keys[change.Name] = change.Certs[0].PublicKey
	case etcdplan.IssueLeaf:
		if change.NewKey {
			d.keys[key] = pki.ImagineKey(r.label())
		}
		d.certs[change.Name] = pki.Certs{pki.ImagineLeaf(want.Issuers[0], want.Leaves[change.Kind].Identity, d.keys[key], want.Now)}
	case etcdplan.Remove, etcdplan.Discard:
		delete(d.certs, change.Name)
		delete(d.keys, change.Name)
	default:
		panic(fmt.Sprint("no fault of the simulation calls for ", change.Findings))
	}
}

// roll is etcd_restart_if_drift: the real gate, after what the preflight would try.
func (r *run) roll(h *host) error {
	seen := r.probe(h)
	drift, unknown := etcdplan.Drift(seen, false, r.now.Add(h.ahead))
	onDisk := h.disk.certs[etcdplan.CAFile]
	switch {
	case len(drift)+len(unknown) == 0:
		return nil
	case len(drift) == 0:
		return finding.Refuse(finding.DriftUnknown, "restart it by hand", "%s: %s", h.name, unknown[0])
	case !r.verifies(h.leaf(), onDisk, h):
		return finding.Refuse(finding.WouldNotRejoin, "", "%s would not start", h.name)
	}
	if err := etcdplan.Gate(seen); err != nil && !r.consent {
		return err
	}
	h.process.running = false
	r.afterStep(h.name + ": stop etcd")
	if r.start(h); !r.inQuorum(h) {
		return finding.Refuse(finding.RestartFailed, "", "%s did not come back", h.name)
	}
	return r.step("%s: restart etcd", h.name)
}
