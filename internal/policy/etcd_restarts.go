package policy

import (
	"cmp"
	"slices"
	"time"

	"clustercerts/internal/pki"
)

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

func (h EtcdHost) restartPolicy() string {
	if !h.Vars.ClusterSetup {
		return "never"
	}
	return h.Vars.Restart
}

func onDrift(EtcdHost) string { return "drift" }

// addRestarts lists the members that have drifted or whose files change, each cluster's leader last.
func (p *EtcdPlan) addRestarts(c EtcdCluster, policy func(EtcdHost) string) {
	for _, host := range c.Members() {
		if host.isStoppedAndUndeclared() {
			p.Warnings = append(p.Warnings, found(NotRunning, host.Name, "etcd has data here, but is stopped and has no %s", host.Vars.EnvFile("etcd")))
		}
		for _, process := range host.Report.Processes {
			restart := Restart{Host: host, Service: process.Service, Policy: policy(host), PID: process.PID, rank: TurnRank(process)}
			process, restart.AfterChanges = p.orderFor(host).predict(process)
			drift, unknown := Drift(process, restart.Policy == "change", host.Report.Clock)
			restart.Predicted = drift
			switch {
			case !process.Running:
				p.Warnings = append(p.Warnings, found(NotRunning, host.Name, "%s is stopped, and is left so", process.Service))
			case host.Vars.BeforeKubespray && host.Vars.ClusterSetup && process.awaitsKubespray(drift):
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
	slices.SortStableFunc(p.Restarts, func(a, b Restart) int { return cmp.Compare(a.rank, b.rank) })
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
