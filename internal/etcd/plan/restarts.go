package plan

import (
	"cmp"
	"slices"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Restart has a member checked, and restarted if it has drifted.
type Restart struct {
	Host    Host
	Service string
	// Policy is drift, change or never.
	Policy string
	// PID is the process that a revival replaces.
	PID int
	// Predicted is the drift that there will be once the orders are carried out.
	Predicted []finding.Finding
	// AfterChanges is true when the member's files are about to change.
	AfterChanges bool
	rank         string
}

// UndeclaredURLs lead to a member that no env file describes. They are empty for any other.
func (r Restart) UndeclaredURLs() (client, peer string) {
	process := r.Host.process(r.Service)
	if !process.Undeclared {
		return "", ""
	}
	if process.Peer.Address != "" {
		peer = "https://" + process.Peer.Address
	}
	return "https://" + process.Client.Address, peer
}

func (h Host) restartPolicy() string {
	if !h.Vars.ClusterSetup {
		return "never"
	}
	return h.Vars.Restart
}

func onDrift(Host) string { return "drift" }

// addRestarts lists the members that have drifted or whose files change, each cluster's leader last.
func (p *Plan) addRestarts(c Cluster, policy func(Host) string) {
	for _, host := range c.Members() {
		if host.isStoppedAndUndeclared() {
			p.Warnings = append(p.Warnings, finding.New(finding.NotRunning, host.Name,
				"etcd has data here, but is stopped and has no %s", host.Vars.EnvFile("etcd")))
		}
		for _, process := range host.Report.Processes {
			p.Warnings = append(p.Warnings, c.checkWorking(host, process)...)
			restart := Restart{Host: host, Service: process.Service, Policy: policy(host), PID: process.PID, rank: TurnRank(process)}
			process, restart.AfterChanges = p.orderFor(host).predict(process)
			drift, unknown := Drift(process, restart.Policy == "change", host.Report.Clock)
			restart.Predicted = drift
			switch {
			case process.Crashes:
			case !process.Running:
				p.Warnings = append(p.Warnings, c.leftStopped(host, process.Service))
			case host.Vars.BeforeKubespray && host.Vars.ClusterSetup && awaitsKubespray(process, drift):
			case host.InPlay && restart.Policy != "never":
				if restart.AfterChanges || len(drift)+len(unknown) > 0 {
					p.Restarts = append(p.Restarts, restart)
				}
			case len(drift)+len(unknown) > 0:
				first := slices.Concat(drift, unknown)[0]
				p.Warnings = append(p.Warnings, finding.New(first.Code, host.Name, "%s is not restarted, because %s: %s %s",
					process.Service, host.whyNoRestart(), first.Path, first.Message))
			}
		}
	}
	slices.SortStableFunc(p.Restarts, func(a, b Restart) int { return cmp.Compare(a.rank, b.rank) })
}

func (c Cluster) leftStopped(host Host, service string) finding.Finding {
	warning := finding.New(finding.NotRunning, host.Name, "%s is stopped, and is left so", service)
	if c.lacksQuorum(service) {
		warning.Message += ", although its cluster has no quorum"
	}
	return warning
}

func (h Host) whyNoRestart() string {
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
func (o Order) predict(process state.EtcdProcess) (_ state.EtcdProcess, changed bool) {
	written := o.Host.Report.Clock.Add(time.Second)
	for _, port := range []*state.Port{&process.Client, &process.Peer} {
		for _, change := range o.Changes {
			switch at := o.Wanted.path(change.Name); {
			case change.Action == WriteCerts && at == port.CA.Path:
				assumeIssuerTrusted(port, change.Certs)
				port.CA.Certs, port.CA.Modified, changed = change.Certs, written, true
			case change.Action == IssueLeaf && at == port.Pair.Cert.Path:
				port.Pair.Cert.Certs, port.Pair.Cert.Modified, changed = nil, written, true
			case change.Action == CommitKey && at == port.Pair.Key.Path:
				changed = true
			default:
				continue
			}
			// With a broken pair, etcd completes no handshake until the repair.
			if port.Problem != "" && change.Action != WriteCerts && len(rules.CheckFiles(state.Pair{Cert: port.Pair.Cert, Key: port.Pair.Key})) > 0 {
				port.Problem, port.CA.Path, port.Pair.Cert.Certs = "", "", nil
			}
		}
	}
	return process, changed
}

// assumeIssuerTrusted covers a ca.pem that was lost: there was nothing to probe with, but the member ran with its own issuer.
func assumeIssuerTrusted(p *state.Port, bundle pki.Certs) {
	if issuer := p.Served.Issuer(bundle); issuer != nil && len(p.CA.Certs) == 0 {
		p.Trust = map[string]state.Trust{pki.Fingerprint(issuer): {Trusted: true, Evidence: "served certificate"}}
	}
}

// lacksQuorum reports that half or more of a service's members have run before, and are stopped.
// A member that has yet to join has no vote, and one that did not answer is taken to run.
func (c Cluster) lacksQuorum(service string) bool {
	running, stopped := len(c.absentMembers()), 0
	for _, host := range c.Members() {
		for _, process := range rules.Filter(host.Report.Processes, func(p state.EtcdProcess) bool { return p.Service == service }) {
			if process.Running {
				running++
			} else if process.HasData {
				stopped++
			}
		}
	}
	return stopped > 0 && stopped >= running
}
