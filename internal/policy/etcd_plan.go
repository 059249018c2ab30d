package policy

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

// EtcdGoal is what the operator asked for.
type EtcdGoal struct {
	// Name is converge, renew, rotate or recover.
	Name string
	// Planner is the member on which a new CA would be stored.
	Planner string
	// Own is the operator's CA, whose key is at hand.
	Own *x509.Certificate
	// Renewed is the cluster's CA with new dates, once it has been made.
	Renewed *x509.Certificate
	// Replaced is set once recovery has made a new CA.
	Replaced *x509.Certificate
	// From and Until are etcd_certs_rotate_from and etcd_certs_rotate_until.
	From  pki.Thumbprint
	Until string
	// Previous is the phase of this run's last round, or "" in the first.
	Previous string
}

// CARequest asks the planner for a CA before there can be a plan: policy has no randomness.
type CARequest struct {
	// Renew is the CA to give new dates. When nil, the operator's CA or else a new one is wanted.
	Renew *x509.Certificate
	// AsNext stores it as the successor.
	AsNext bool
	// KeyOnly stores the key alone, beside a ca.pem that has the CA.
	KeyOnly bool
}

// EtcdPlan is one round of work. Longer jobs take several, each planned from a new survey.
type EtcdPlan struct {
	NeedsCA *CARequest
	Phase   string
	// Outline tells the operator what this round and the later ones do.
	Outline  []string
	Orders   []Order
	Signer   string
	Restarts []Restart
	// Revivals are restarted all at once, with no gate.
	Revivals   []Restart
	APIServers []EtcdHost
	Again      bool
	Warnings   []Finding
}

// Order is one host's wanted state, and the changes that lead to it.
type Order struct {
	Host    EtcdHost
	Wanted  EtcdWanted
	Changes []Change
}

// Restart has a member checked, and restarted if it has drifted.
type Restart struct {
	Host    EtcdHost
	Service string
	// Policy is drift, change or never.
	Policy string
	// PID is the process that a revival replaces.
	PID int
	// Predicted is the drift that there will be once the orders are carried out.
	Predicted []Finding
	// AfterChanges is true when the member's files are about to change.
	AfterChanges bool
	leads        bool
}

// Pending reports whether the round has anything to do.
func (p EtcdPlan) Pending() bool {
	return len(p.Orders)+len(p.Restarts)+len(p.Revivals)+len(p.APIServers) > 0
}

// PlanEtcd decides the next round.
func PlanEtcd(cluster EtcdCluster, goal EtcdGoal) (EtcdPlan, error) {
	if len(cluster.Members()) == 0 {
		if unmanaged := cluster.where(func(h EtcdHost) bool { return h.Vars.IsMember() && !h.Vars.Managed() }); len(unmanaged) > 0 {
			return EtcdPlan{Outline: []string{"Nothing to do: cert_management is none, or kubeadm manages etcd."}}, nil
		}
		return EtcdPlan{}, Refuse(HostAbsent, "check the group etcd, and that its hosts are reachable", "no etcd member answered")
	}
	plan, err := map[string]func(EtcdCluster, EtcdGoal) (EtcdPlan, error){
		"converge": planConverge, "renew": planRenewal, "rotate": planRotation, "recover": planRecovery,
	}[goal.Name](cluster, goal)
	plan.Warnings = append(cluster.HostFindings(), plan.Warnings...)
	if planner := cluster.where(func(h EtcdHost) bool { return h.Name == goal.Planner && h.InPlay }); plan.NeedsCA != nil && len(planner) == 0 {
		return plan, Refuse(CANotFound, "run without --limit", "a CA must be stored on a member, but none is within --limit")
	}
	return plan, err
}

func planConverge(c EtcdCluster, goal EtcdGoal) (EtcdPlan, error) {
	authority, err := c.FindCA()
	ca := authority.Signer
	switch {
	case err != nil:
		return EtcdPlan{}, err
	case ca == nil:
		return EtcdPlan{NeedsCA: &CARequest{}}, nil
	case goal.Own != nil && !authority.cas().HasCA(goal.Own):
		return EtcdPlan{}, Refuse(CADiffers, "run rotate_etcd_ca.yml to move to it, or unset etcd_certs_ca_cert",
			"etcd_certs_ca_cert is the CA %s, but the cluster uses %s", shortID(goal.Own), shortID(ca))
	case pki.SameCA(goal.Own, ca) && len(c.holders(ca)) == 0 && authority.Next == nil:
		return EtcdPlan{NeedsCA: &CARequest{KeyOnly: true}}, nil
	}
	if err := c.checkUsable(ca); err != nil {
		return EtcdPlan{}, err
	}
	w, err := c.wanter(authority)
	if err != nil {
		return EtcdPlan{}, err
	}
	plan, err := c.round("converge", func(h EtcdHost) (EtcdWanted, error) { return w.ordinary(h, authority, goal.Previous == "") })
	if rejecting := c.rejecting(ca); len(rejecting) > 0 && plan.issues() {
		// A leaf is live the moment it is written, so these members must load the CA first.
		if goal.Previous != "" || slices.ContainsFunc(rejecting, func(h EtcdHost) bool { return !h.InPlay || h.restartPolicy() == "never" }) {
			return plan, Refuse(CAUntrusted, "let etcd_certs.yml restart it: no --limit, and etcd_certs_restart not never",
				"refusing to issue certificates: %s does not trust the cluster's CA yet", some(hostNames(rejecting)))
		}
		plan, err = c.round("converge", func(h EtcdHost) (EtcdWanted, error) { return w.trusting(h, ca), nil })
		plan.Again = true
	}
	if err == nil {
		err = c.checkAPIServers(plan, ca)
	}
	plan.addRestarts(c, EtcdHost.restartPolicy)
	plan.Warnings = append(plan.Warnings, c.CAFindings(authority)...)
	return plan, err
}

// checkAPIServers refuses to move a member off a CA that is still in its ca.pem
// while an API server may have started before the cluster's CA was added to its own.
func (c EtcdCluster) checkAPIServers(plan EtcdPlan, ca *x509.Certificate) error {
	stale := c.where(func(h EtcdHost) bool { return h.HasStaleAPIServer() && len(h.bundle()) > 1 })
	for _, order := range plan.Orders {
		issuer := order.Host.memberLeaf().Issuer(order.Host.bundle())
		// The CA that most members serve from is one that the API servers are using.
		if len(stale) > 0 && issuer != nil && c.signed(ca) <= c.signed(issuer) && !order.Wanted.Issuers.HasCA(issuer) && order.Wanted.Replaces(order.Changes, MemberCert.CertName(order.Host.Name)) {
			return Refuse(CAUntrusted, "restart that API server, then run again",
				"refusing to move %s to the CA %s: the API server on %s started before its ca.pem changed", order.Host.Name, shortID(ca), some(hostNames(stale)))
		}
	}
	return nil
}

// trusting wants the CAs in ca.pem and nothing else.
func (w wanter) trusting(host EtcdHost, cas ...*x509.Certificate) EtcdWanted {
	want := w.base(host)
	want.Trust = cas
	return want
}

func (h EtcdHost) restartPolicy() string {
	if !h.Vars.ClusterSetup {
		return "never"
	}
	return h.Vars.Restart
}

func onDrift(EtcdHost) string { return "drift" }

// round gives an order to each host that differs from what is wanted, and finds a member to sign.
func (c EtcdCluster) round(phase string, wanted func(EtcdHost) (EtcdWanted, error)) (EtcdPlan, error) {
	plan := EtcdPlan{Phase: phase}
	signers := c.Members()
	for _, host := range c.targets() {
		want, err := wanted(host)
		if err != nil {
			return plan, err
		}
		order := Order{Host: host, Wanted: want, Changes: EtcdChanges(want, host.Report.Dir)}
		if len(order.Changes) > 0 {
			plan.Orders = append(plan.Orders, order)
		}
		for _, change := range order.Changes {
			ca := order.NeedsKeyOf(change)
			if ca == nil {
				continue
			}
			if signers = slices.DeleteFunc(signers, func(h EtcdHost) bool { return !h.Report.Dir.HoldsKey(ca) }); len(signers) == 0 {
				return plan, Refuse(CAKeyLost, "restore ca-key.pem on one member, or run rotate_etcd_ca.yml, which does not need it",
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
	case change.Action == IssueLeaf:
		return o.Wanted.Issuers.Leaf()
	case change.Action == PlaceCAKey && !o.Host.Report.Dir.HoldsKey(change.Certs[0]):
		return change.Certs[0]
	default:
		return nil
	}
}

func (p EtcdPlan) issues() bool { return p.has(IssueLeaf) }

func (p EtcdPlan) has(actions ...Action) bool {
	return slices.ContainsFunc(p.Orders, func(order Order) bool {
		return slices.ContainsFunc(order.Changes, func(c Change) bool { return slices.Contains(actions, c.Action) })
	})
}

func (p EtcdPlan) orderFor(host EtcdHost) Order {
	if index := slices.IndexFunc(p.Orders, func(o Order) bool { return o.Host.Name == host.Name }); index >= 0 {
		return p.Orders[index]
	}
	return Order{Host: host}
}

// addRestarts lists the members that have drifted or whose files change, each cluster's leader last.
func (p *EtcdPlan) addRestarts(c EtcdCluster, policy func(EtcdHost) string) {
	for _, host := range c.Members() {
		for _, process := range host.Report.Processes {
			restart := Restart{Host: host, Service: process.Service, Policy: policy(host), PID: process.PID, leads: process.Cluster.Leads()}
			process, restart.AfterChanges = p.orderFor(host).predict(process)
			drift, unknown := Drift(process, restart.Policy == "change", host.Report.Clock)
			restart.Predicted = drift
			switch {
			case !process.Running:
				p.Warnings = append(p.Warnings, found(NotRunning, host.Name, "%s is stopped, and is left so", process.Service))
			case host.InPlay && restart.Policy != "never":
				if restart.AfterChanges || len(drift)+len(unknown) > 0 {
					p.Restarts = append(p.Restarts, restart)
				}
			case len(drift)+len(unknown) > 0:
				first := slices.Concat(drift, unknown)[0]
				p.Warnings = append(p.Warnings, found(first.Code, host.Name, "%s is not restarted, because %s: %s %s",
					process.Service, host.whyNoRestart(), first.Path, first.Message))
			}
		}
	}
	rank := func(r Restart) string { return fmt.Sprint(r.Service != "etcd", r.leads) }
	slices.SortStableFunc(p.Restarts, func(a, b Restart) int { return slices.Compare([]byte(rank(a)), []byte(rank(b))) })
}

// NotRunning is the code for a service that is installed but stopped.
const NotRunning Code = "not_running"

func (h EtcdHost) whyNoRestart() string {
	switch {
	case !h.InPlay:
		return "it is outside --limit"
	case !h.Vars.ClusterSetup:
		return "etcd_cluster_setup is false"
	default:
		return "etcd_certs_restart is never"
	}
}

// predict returns the process as it will be observed once the order is carried out.
func (o Order) predict(process EtcdProcess) (_ EtcdProcess, changed bool) {
	written := o.Host.Report.Clock.Add(time.Second)
	for _, port := range []*Port{&process.Client, &process.Peer} {
		for _, change := range o.Changes {
			switch at := o.Wanted.path(change.Name); {
			case change.Action == WriteCerts && at == port.CA.Path:
				port.assumeIssuerTrusted(change.Certs)
				port.CA.Certs, port.CA.Modified, changed = change.Certs, written, true
			case change.Action == IssueLeaf && at == port.Pair.Cert.Path:
				port.Pair.Cert.Certs, port.Pair.Cert.Modified, changed = nil, written, true
			case change.Action == CommitKey && at == port.Pair.Key.Path:
				changed = true
			default:
				continue
			}
			// With a broken pair, etcd completes no handshake until the repair.
			if port.Problem != "" && change.Action != WriteCerts && len(checkFiles(Pair{Cert: port.Pair.Cert, Key: port.Pair.Key})) > 0 {
				port.Problem, port.CA.Path, port.Pair.Cert.Certs = "", "", nil
			}
		}
	}
	return process, changed
}

// assumeIssuerTrusted covers a ca.pem that was lost: there was nothing to probe with, but the member ran with its own issuer.
func (p *Port) assumeIssuerTrusted(bundle pki.Certs) {
	if issuer := p.Served.Issuer(bundle); issuer != nil && len(p.CA.Certs) == 0 {
		p.Trust = map[string]Trust{pki.Fingerprint(issuer): {Trusted: true, Evidence: "served certificate"}}
	}
}

// Fulfil shows the planner's report and the goal as they are once the CA is there.
func (r CARequest) Fulfil(ca *x509.Certificate, report *EtcdReport, goal EtcdGoal) EtcdGoal {
	if r.Renew != nil {
		goal.Renewed = ca
		return goal
	}
	pair := &report.Dir.CA
	if r.AsNext {
		pair = &report.Dir.Next
	}
	pair.Key.Exists, pair.Key.ID = true, pki.KeyIDOf(ca.PublicKey)
	if r.KeyOnly {
		return goal
	}
	pair.Cert.Exists, pair.Cert.Problem, pair.Cert.Certs, goal.Replaced = true, "", pki.Certs{ca}, ca
	pair.Cert.Modified = report.Clock
	for i := range report.Processes {
		for _, port := range []*Port{&report.Processes[i].Client, &report.Processes[i].Peer} {
			if port.CA.Path == pair.Cert.Path {
				port.CA = pair.Cert
			}
		}
	}
	return goal
}
