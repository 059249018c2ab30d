package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/report/outcome"
	"clustercerts/internal/rules"
)

// rehearsal plays a job through on a model, and refuses now what any of its rounds would refuse or break.
type rehearsal struct {
	model
	goal Goal
	// worked are the connections as they were before the round.
	worked connections
	// changed are the hosts that have had a new client certificate.
	changed map[string]bool
	// size is that of the reports before the job, where it matters.
	size     int
	hasUsers bool
	// steps are those of the round that was played last.
	steps []outcome.Step
}

// rehearse returns the plan with its proofs and the outline of the later rounds.
func rehearse(c Cluster, goal Goal, plan Plan) (Plan, error) {
	r := rehearsal{model: newModel(c), goal: goal, changed: map[string]bool{}, hasUsers: c.hasUsers()}
	r.worked, r.goal.Rehearsing = r.connections(), true
	if r.goal.Room > 0 {
		r.size = r.reportsSize()
	}
	// A pause must not lead into a phase that cannot be left.
	if goal.Until == "trust" || goal.Until == "reissue" {
		r.goal.Until = "retire"
	}
	first := r.rebind(plan)
	afterOrders, err := r.play(first)
	if err != nil {
		return plan, err
	}
	plan.addProofs(c, afterOrders, r.proofs(r.worked))
	// A run's later rounds have been rehearsed by its first.
	if goal.Last() != "" {
		return plan, nil
	}
	plan.Rounds, plan.Later, err = r.playOn(first, goal)
	return plan, err
}

// playOn plays the rounds after the first, and describes them all. The steps are those that this run would take.
func (r *rehearsal) playOn(round Plan, asked Goal) (rounds []string, later []outcome.Step, _ error) {
	rounds = []string{round.describe()}
	for round.Again {
		r.goal.Goal, r.goal.Renewed, r.goal.Replaced = r.goal.After(round.Phase), nil, nil
		err := cmp.Or(r.goal.CheckEnds(), r.checkCensus())
		if err != nil {
			return nil, nil, err
		}
		if round, err = planRound(r.Cluster, r.goal); err == nil && round.NeedsCA != nil {
			round, err = planRound(r.Cluster, round.NeedsCA.imagine(r.Cluster, r.goal))
		}
		if err == nil && round.Pending() {
			if _, err = r.play(round); asked.Includes(round.Phase) {
				later = append(later, r.steps...)
			}
			rounds = append(rounds, round.describe())
		}
		if err != nil {
			return nil, nil, err
		}
	}
	if reason := r.worked.shutOut(r.changed); reason != nil {
		return nil, nil, r.refuse(finding.WouldLoseClient, reason)
	}
	return rounds, later, nil
}

// rebind points a plan for the real cluster at the model's hosts.
func (r *rehearsal) rebind(plan Plan) Plan {
	hosts := map[string]Host{}
	for _, host := range r.Hosts {
		hosts[host.Name] = host
	}
	plan.Orders, plan.APIServers = slices.Clone(plan.Orders), slices.Clone(plan.APIServers)
	plan.Restarts, plan.Revivals = slices.Clone(plan.Restarts), slices.Clone(plan.Revivals)
	for i, order := range plan.Orders {
		plan.Orders[i].Host = hosts[order.Host.Name]
	}
	for i, host := range plan.APIServers {
		plan.APIServers[i] = hosts[host.Name]
	}
	for _, restarts := range [][]Restart{plan.Restarts, plan.Revivals} {
		for i, restart := range restarts {
			restarts[i].Host = hosts[restart.Host.Name]
		}
	}
	return plan
}

// play carries one round out, and returns the proofs that hold between its orders and its restarts.
func (r *rehearsal) play(round Plan) (map[string]Proof, error) {
	r.steps = nil
	for _, order := range round.Orders {
		if err := r.checkNewKeys(order); err != nil {
			return nil, err
		}
		if err := order.checkPluginKeepsItsUser(); err != nil && r.hasUsers {
			return nil, err
		}
		r.changed[order.Host.Name] = r.changed[order.Host.Name] || order.has(IssueLeaf)
		r.steps = append(r.steps, order.steps()...)
		r.carryOut(order)
	}
	// Revivals are the outage that the operator has allowed, so only the state after them counts.
	var afterOrders map[string]Proof
	if len(round.Revivals) == 0 {
		now := r.connections()
		if err := r.checkNobodyIsLost(r.worked.except(round.ailingMembers()), now); err != nil {
			return nil, err
		}
		afterOrders = r.proofs(now)
	}
	if err := r.playRestarts(round); err != nil {
		return nil, err
	}
	for _, host := range round.APIServers {
		if err := r.goal.CheckMayRestart(1+len(r.APIServersBesides(host)), host.Vars.MayStopAPI()); err != nil {
			return nil, err
		}
		host.Report.APIServerStarted = host.Report.Clock
		r.steps = append(r.steps, outcome.Step{Host: host.Name, Action: outcome.Restarted, Subject: "kube-apiserver", Reason: finding.FilesNewer})
	}
	before := r.worked
	r.worked = r.connections()
	return afterOrders, cmp.Or(r.checkNobodyIsLost(before, r.worked), r.checkSize(round))
}

func (o Order) steps() []outcome.Step {
	var steps []outcome.Step
	for _, change := range o.Changes {
		step := change.Step(o.Wanted, o.Host.Report.Dir)
		if step.Host = o.Host.Name; o.Host.Client != nil {
			step.Host = string(o.Host.Client.Host)
		}
		steps = append(steps, step)
	}
	return steps
}

// ailingMembers serve nobody until their restart in this round, so what they admit before it does not count.
func (p Plan) ailingMembers() []string {
	var names []string
	for _, restart := range p.Restarts {
		if restart.Host.process(restart.Service).Ailing() {
			names = append(names, restart.Host.Name)
		}
	}
	return names
}

func (r *rehearsal) checkNobodyIsLost(before, after connections) error {
	switch lost, reason := before.lostIn(after); {
	case reason == nil:
		return nil
	case lost.peer:
		return r.refuse(finding.WouldNotRejoin, reason)
	default:
		return r.refuse(finding.WouldLoseClient, reason)
	}
}

func (r *rehearsal) refuse(code finding.Code, reason error) error {
	if hint := rules.Remedy(reason, r.Now()); hint != "" {
		return finding.Refuse(code, hint, "refusing to go on: %v", reason)
	}
	if err := r.checkAccounted(); err != nil {
		return err
	}
	return stuck(code, "", "refusing to go on: %v", reason)
}

// checkNewKeys holds the kind of key that a member would get against its own TLS options.
func (r *rehearsal) checkNewKeys(order Order) error {
	for port := range order.Host.ports {
		isNew := func(c Change) bool { return c.NewKey && order.Wanted.path(c.Name) == port.Pair.Cert.Path }
		if !slices.ContainsFunc(order.Changes, isNew) {
			continue
		}
		if err := rules.CheckKey(port.Options, port.Pair.Leaf(), order.Wanted.Key); err != nil {
			return finding.Refuse(finding.WouldNotServe,
				"set etcd_certs_key_type to the type that ETCD_CIPHER_SUITES is for, or add suites for this one",
				"refusing to give etcd on %s a new key: %v", order.Host.Name, err)
		}
	}
	return nil
}

// checkSize foresees that the surveys grow with ca.pem, and must still fit into one task.
func (r *rehearsal) checkSize(round Plan) error {
	// A report is in base64 twice by the time that it arrives.
	if r.goal.Room <= 0 || !round.Again || (r.reportsSize()-r.size)*16/9 < r.goal.Room {
		return nil
	}
	return finding.Refuse(finding.TooLarge, "leave some workers out of the inventory for this job, then run etcd_certs.yml "+
		"with them; they cannot reach etcd in between",
		"refusing to begin: after the phase %s, the surveys of %d hosts would exceed the limit on a task's arguments", round.Phase, len(r.Hosts))
}

func (r *rehearsal) reportsSize() (size int) {
	for _, host := range r.answered() {
		encoded, _ := json.Marshal(host.Report)
		size += len(encoded)
	}
	return size
}

// describe is one line of a job's outline.
func (p Plan) describe() string {
	var steps, restarted []string
	if len(p.Orders) > 0 {
		steps = append(steps, fmt.Sprintf("change files on %d host(s)", len(p.Orders)))
	}
	for _, restart := range rules.Filter(slices.Concat(p.Revivals, p.Restarts), func(r Restart) bool { return len(r.Predicted) > 0 }) {
		restarted = append(restarted, restart.Service+" on "+restart.Host.Name)
	}
	for _, host := range p.APIServers {
		restarted = append(restarted, "the API server on "+host.Name)
	}
	if p.Evictor != nil {
		steps = append(steps, "evict the network plugin's pods")
	}
	if restarted != nil {
		steps = append(steps, "restart "+strings.Join(restarted, ", "))
	}
	return p.Phase + ": " + cmp.Or(strings.Join(steps, "; "), "check the members")
}

// imagine fulfils the request with a CA that is only imagined, on a cluster that is a copy.
func (r CARequest) imagine(c Cluster, goal Goal) Goal {
	members := c.Members()
	planner := members[max(0, slices.Index(hostNames(members), goal.Planner))]
	ca := cmp.Or(goal.Own, pki.ImagineCA(CAName, "rehearsal", planner.Vars.CAValidity(), c.Now()))
	if r.Renew != nil {
		ca = pki.ImagineRenewal(r.Renew, planner.Vars.CAValidity(), c.Now())
	}
	return r.Fulfil(ca, planner.Report, goal)
}
