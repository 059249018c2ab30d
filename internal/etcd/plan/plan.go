// Package plan decides about etcd's certificates, from the inventory, the surveys and the time. It does no I/O.
// Check mode stops after it and the audit reuses it, so neither can disagree with a real run.
//
// rotation.go reads like the runbook. The rehearsal's certificates are imagined: they have every field and no signature.
//   - model.go carries a plan out on a copy of the surveys.
//   - access.go and proofs.go list every connection of the model, and the ports on which hosts will try their files.
//   - rehearsal.go and rehearsal_gate.go plan and play round after round, and refuse when a connection is lost or the gate would.
//   - way_out.go rehearses the other playbooks, to find the one that a refusal should name.
package plan

import (
	"cmp"
	"crypto/x509"
	"slices"

	"clustercerts/internal/finding"
	"clustercerts/internal/job"
	"clustercerts/internal/pki"
	"clustercerts/internal/state"
)

// Goal is what the operator asked for, with the CAs that the job has at hand.
type Goal struct {
	job.Goal
	// Planner is the member on which a new CA would be stored.
	Planner string
	// Own is the operator's CA, whose key is at hand.
	Own *x509.Certificate
	// Outside is set where there is an outside signer. With Keyless it signs every leaf, and Own is its CA, of which no key is at hand.
	Outside, Keyless bool
	// Renewed is the cluster's CA with new dates, once it has been made.
	Renewed *x509.Certificate
	// Replaced is set once recovery has made a new CA.
	Replaced *x509.Certificate
	// Room is how many bytes the surveys may still grow by, or 0 where they are far from any limit.
	Room int
}

// CARequest asks the planner for a CA before there can be a plan: this package has no randomness.
type CARequest struct {
	// Renew is the CA to give new dates. When nil, the operator's CA or else a new one is wanted.
	Renew *x509.Certificate
	// AsNext stores it as the successor.
	AsNext bool
	// KeyOnly stores the key alone, beside a ca.pem that has the CA.
	KeyOnly bool
	// Ledger is stored before the CA. It takes back a retirement of the operator's CA, or retires the CAs that a recovery gives up.
	Ledger state.Ledger
}

// Files are the names under which the CA is stored.
func (r CARequest) Files() (cert, key string) {
	if r.AsNext {
		return NextCAFile, NextCAKeyFile
	}
	return CAFile, CAKeyFile
}

// Plan is one round of work. Longer jobs take several, each planned from a new survey.
type Plan struct {
	job.Progress
	NeedsCA *CARequest
	Ask     *CAOrder
	// Rounds are what the rehearsal saw this round and the later ones do.
	Rounds []string
	Orders []Order
	// First is the member that installs its certificates, and proves them, before any other host.
	First    string
	Signer   string
	Restarts []Restart
	// Revivals are restarted all at once, with no gate.
	Revivals   []Restart
	APIServers []Host
	// Evictor is the control plane that is to replace the pods of a network plugin on etcd.
	Evictor *Host
	// Checks close the round.
	Checks   []Check
	Warnings []finding.Finding
}

// Order is one host's wanted state, and the changes that lead to it.
type Order struct {
	Host    Host
	Wanted  Wanted
	Changes []Change
}

// Check has a host connect with its own files.
type Check struct {
	Host, Dir string
	Proof     Proof
}

// Pending reports whether the round has anything to do.
func (p Plan) Pending() bool {
	return len(p.Orders)+len(p.Restarts)+len(p.Revivals)+len(p.APIServers) > 0 || p.Ask != nil || p.Evictor != nil
}

// Next decides the next round, and refuses now what any round of the job would refuse or break.
func Next(cluster Cluster, goal Goal) (Plan, error) {
	if len(cluster.Members()) == 0 {
		return cluster.withoutMembers(goal)
	}
	cluster = cluster.signedBy(goal).withOwnLogins()
	var withheld *finding.Refusal
	if goal.Name == "converge" {
		withheld, cluster = cluster.refuseRestored(), cluster.withoutRestored()
	}
	plan, err := planProven(cluster, goal)
	if err == nil {
		plan.Warnings = append(plan.Warnings, cluster.identityWarnings(plan)...)
	}
	if err == nil && goal.Name == "converge" && plan.NeedsCA == nil {
		plan.failWhereNotWorking(cluster, goal)
	}
	plan.Record = cluster.record(goal)
	plan.failAtItsEnd(cluster, withheld)
	if err == nil && goal.Outside {
		plan.Warnings = append(plan.Warnings, cluster.outsideFindings(goal, plan)...)
	}
	if err == nil && goal.Name == "rotate" && goal.Last() == "" {
		plan.Warnings = append(plan.Warnings, cluster.doomedPairs(goal)...)
	}
	plan.Warnings = slices.Concat(cluster.HostFindings(), cluster.censusFindings(), plan.Warnings)
	if planner := cluster.where(func(h Host) bool { return h.Name == goal.Planner && h.InPlay }); plan.NeedsCA != nil && len(planner) == 0 {
		return plan, finding.Refuse(finding.CANotFound, "run without --limit", "a CA must be stored on a member, but none is within --limit")
	}
	return plan, cluster.withWayOut(err, goal)
}

func (p *Plan) failAtItsEnd(c Cluster, withheld *finding.Refusal) {
	unseen := c.CheckClientsSeen()
	// A monitoring host that is down must not stop Kubespray's own run.
	if unseen != nil && c.Members()[0].Vars.BeforeKubespray {
		p.Warnings, unseen = append(p.Warnings, finding.New(unseen.Code, "etcd_certs_clients", "%s", unseen.Message)), nil
	}
	for _, refusal := range []*finding.Refusal{unseen, withheld} {
		if refusal != nil && !p.Again {
			p.Fail(refusal.Code, refusal.Message, refusal.Hint)
		}
	}
}

func (c Cluster) withoutMembers(goal Goal) (Plan, error) {
	others := c.where(func(h Host) bool { return !h.Vars.Managed() && (h.Vars.IsMember() || len(c.Groups.Members()) == 0) })
	switch {
	case len(others) == 0:
		return Plan{}, finding.Refuse(finding.HostAbsent, "check the group etcd, and that its hosts are reachable", "no etcd member answered")
	case goal.draftsRecord() && !others[0].Vars.KubeadmRuns():
		return Plan{}, finding.Refuse(finding.BadInventory, "replace etcd's CA and keys with your own tools, and then run rotate_kube_ca.yml",
			"refusing to begin: cert_management is none, so etcd's CA would stay, and with it every copied login")
	case goal.IsWhole():
		return Plan{Progress: job.Progress{Record: goal.Record}}, nil
	default:
		return concluded("No etcd CA of ours: cert_management is none, or kubeadm manages etcd."), nil
	}
}

// concluded is a plan with nothing to do, and why.
func concluded(why string) Plan { return Plan{Progress: job.Progress{Summary: []string{why}}} }

func planProven(cluster Cluster, goal Goal) (Plan, error) {
	if err := cmp.Or(goal.CheckEnds(), cluster.checkCensus()); err != nil {
		return Plan{}, err
	}
	plan, err := planRound(cluster, goal)
	if err != nil || !plan.Pending() {
		return plan, err
	}
	return rehearse(cluster, goal, plan)
}

func planRound(cluster Cluster, goal Goal) (Plan, error) {
	switch goal.Name {
	case "renew":
		return planRenewal(cluster, goal)
	case "rotate":
		return planRotation(cluster, goal)
	case "recover":
		return planRecovery(cluster, goal)
	default:
		return planConverge(cluster, goal)
	}
}

// round gives an order to each host that differs from what is wanted, and finds a member to sign.
func (c Cluster) round(phase string, wanted func(Host) (Wanted, error)) (Plan, error) {
	plan := Plan{Progress: job.Progress{Phase: phase}}
	signers := c.Members()
	for _, host := range c.targets() {
		want, err := wanted(host)
		if err != nil {
			return plan, err
		}
		order := Order{Host: host, Wanted: want, Changes: Changes(want, host.Report.Dir)}
		if len(order.Changes) > 0 {
			plan.Orders = append(plan.Orders, order)
		}
		for _, change := range order.Changes {
			ca := order.NeedsKeyOf(change)
			if ca == nil {
				continue
			}
			if signers = slices.DeleteFunc(signers, func(h Host) bool { return !h.Report.Dir.HoldsKey(ca) }); len(signers) == 0 {
				return plan, stuck(finding.CAKeyLost, "restore that key on one member",
					"%s on %s needs the key of the CA %s, and no member that answered has it", change.Findings[0], host.Name, shortID(ca))
			}
			plan.Signer = signers[0].Name
		}
	}
	return plan, nil
}

// NeedsKeyOf returns the CA whose holder must help with the change, or nil.
func (o Order) NeedsKeyOf(change Change) *x509.Certificate {
	switch {
	case change.Action == IssueLeaf && !o.Wanted.Outside:
		return o.Wanted.Issuers.Leaf()
	case change.Action == PlaceCAKey && !o.Host.Report.Dir.HoldsKey(change.Certs[0]):
		return change.Certs[0]
	default:
		return nil
	}
}

func (p Plan) issues() bool { return p.has(IssueLeaf) }

// Issues reports whether the host gets a certificate.
func (o Order) Issues() bool { return o.has(IssueLeaf) }

func (p Plan) has(actions ...Action) bool {
	return slices.ContainsFunc(p.Orders, func(order Order) bool { return order.has(actions...) })
}

func (o Order) has(actions ...Action) bool {
	return slices.ContainsFunc(o.Changes, func(c Change) bool { return slices.Contains(actions, c.Action) })
}

func (p Plan) orderFor(host Host) Order {
	if index := slices.IndexFunc(p.Orders, func(o Order) bool { return o.Host.Name == host.Name }); index >= 0 {
		return p.Orders[index]
	}
	return Order{Host: host}
}

// Fulfil shows the planner's report and the goal as they are once the CA is there.
func (r CARequest) Fulfil(ca *x509.Certificate, report *Report, goal Goal) Goal {
	if r.Renew != nil {
		goal.Renewed = ca
		return goal
	}
	report.Dir.Ledger = report.Dir.Ledger.Merged(r.Ledger)
	pair := &report.Dir.CA
	if r.AsNext {
		pair = &report.Dir.Next
	}
	if !goal.Keyless {
		pair.Key.Exists, pair.Key.ID = true, pki.KeyIDOf(ca.PublicKey)
	}
	if r.KeyOnly {
		return goal
	}
	pair.Cert.Exists, pair.Cert.Problem, pair.Cert.Certs, goal.Replaced = true, "", pki.Certs{ca}, ca
	pair.Cert.Modified = report.Clock
	for i := range report.Processes {
		for _, port := range []*state.Port{&report.Processes[i].Client, &report.Processes[i].Peer} {
			if port.CA.Path == pair.Cert.Path {
				port.CA = pair.Cert
			}
		}
	}
	return goal
}
