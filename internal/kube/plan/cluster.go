// Package plan decides about Kubernetes' certificates, from the inventory, the surveys and the time. It does no I/O.
// Check mode stops after it and the audit reuses it, so neither can disagree with a real run.
//
// A certificate is a row of Kinds. Next has rules.CheckLeaf judge it and orders a rules.Issue. rehearsal.go shows an imagined result
// to the row's Verifier, and checkProcesses restarts the row's Component unless it is Live. On the hosts, files.Executor proves the key,
// signer.Batch signs, the executor installs, kube/roll restarts, and kube/apply logs in with the new file.
//
// Flags maps each flag of Kubernetes' programs to its part, and a survey reads those into Host.Named. A worker's list counts only
// for its kubelet, so it cannot earn a certificate by naming a flag.
//   - flags.go makes a credential of the cluster's that lies elsewhere one more row.
//   - followers.go carries copies and bundles through a job, and refuses one that would have to change someone else's file.
//   - fitness.go says why a program would not work with its files. kube/roll asks again just before a restart.
//   - holders.go judges Secrets and caBundles.
//   - rotation.go reads like the runbook, and job_rehearsal.go plays a job to its end on a copy of the surveys.
//   - seed.go and enrol.go get from an outside signer what kubeadm would otherwise sign.
//   - controller.go has the controller's kubeconfigs follow the control planes, one round behind.
package plan

import (
	"cmp"
	"time"

	"clustercerts/internal/finding"
	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/state"
)

// Node is one host's variables, and what was observed there.
type Node struct {
	Variables inventory.Kube
	// Observed is nil when the host did not answer; Problem then says why.
	Observed *Host
	Problem  string
	// OutsideLimit is a control plane that is asked and may sign, but is never changed.
	OutsideLimit bool
	// Skew is how far its clock is ahead of the controller's.
	Skew time.Duration
	// BeforeUpgrade has the serials from before an upgrade.
	BeforeUpgrade map[string]bool
}

// Name is the host's name in the inventory.
func (n Node) Name() string { return string(n.Variables.Name) }

func (n Node) isControlPlane() bool { return n.Variables.IsControlPlane() }

func (n Node) runsAPIServer() bool {
	return n.Observed != nil && n.Observed.Components[APIServer].PID != 0
}

func (n Node) runsKubelet() bool { return n.Observed != nil && n.Observed.Components[Kubelet].PID != 0 }

// Plan is the verdict on a whole cluster.
type Plan struct {
	Authorities map[CA]Authority
	// Hosts has the verdict on each host that answered, but for those in BadVariables.
	Hosts        map[string]Verdict
	BadVariables map[string]error
	// Findings are about the CAs.
	Findings []finding.Finding
	// Notes are no faults.
	Notes []finding.Finding

	fleet *fleet
}

// fleet is what one host's certificates take from the other hosts.
type fleet struct {
	nodeNames map[string]bool
	// addresses and names are the control planes'. first is the API server of the first one.
	addresses, names pki.Names
	first            string
	// spared are the names that pruning leaves besides the wanted ones, or nil where they cannot be known.
	spared pki.Names
	// served has the chains that the API servers show, and theirs those of them that someone else issues.
	served, theirs []pki.Certs
	rehearsal      *rehearsal
	// retired is ledger, unless a rotation is open, which has a phase for what is retired.
	retired, ledger state.Ledger
	// encrypting are the control planes that have an API server, and so must agree on encryption at rest.
	encrypting []Node
	// settings are the first control plane's, for the kubeconfigs on the controller.
	settings inventory.Kube
}

// Skew is how far the control planes' time is ahead of the controller's.
func Skew(nodes []Node) time.Duration {
	var skews []time.Duration
	for _, node := range nodes {
		if node.Variables.IsControlPlane() && node.Observed != nil {
			skews = append(skews, node.Skew)
		}
	}
	return rules.MedianSkew(skews)
}

// Judge judges every node. The CAs are those of the control planes; when none
// answered, each host's own stand in and nothing can be signed.
func Judge(nodes []Node, now time.Time) Plan { return judge(nodes, Signer{}, now, nil) }

// judge takes a stance in the rounds of a job on the CAs.
func judge(nodes []Node, signer Signer, now time.Time, s *stance) Plan {
	plan := Plan{Hosts: map[string]Verdict{}, BadVariables: checkNodeNames(nodes), fleet: newFleet(nodes)}
	plan.settleAuthorities(nodes, signer, s, now)
	for _, node := range nodes {
		if node.Observed == nil || plan.BadVariables[node.Name()] != nil {
			continue
		}
		want, err := node.wanted(plan.fleet)
		if err != nil {
			plan.BadVariables[node.Name()] = err
			continue
		}
		if s != nil {
			want.Force, want.breaks = false, s.extent == allAtOnce
		}
		authorities := plan.Authorities
		if len(authorities) == 0 {
			authorities = ownAuthorities(*node.Observed)
		}
		if s != nil && s.judge != nil {
			plan.Hosts[node.Name()] = s.judge(want, node, authorities, now)
		} else {
			plan.Hosts[node.Name()] = CheckHost(want, *node.Observed, authorities, now)
		}
	}
	return plan
}

func newFleet(nodes []Node) *fleet {
	fleet := &fleet{nodeNames: map[string]bool{}, rehearsal: newRehearsal(nodes), spared: spared(nodes)}
	fleet.encrypting = rules.Filter(nodes, Node.hasAPIServer)
	for _, node := range nodes {
		fleet.nodeNames[node.NodeName()] = true
		if !node.Variables.IsControlPlane() {
			continue
		}
		if fleet.first == "" {
			fleet.settings = node.Variables
		}
		own, _ := node.addresses() // A bad one is that host's fault alone.
		fleet.addresses, fleet.first = fleet.addresses.With(own), cmp.Or(fleet.first, node.APIServer())
		fleet.names = fleet.names.With(ValidNames(node.Name()))
		if host := node.Observed; host != nil {
			fleet.names = fleet.names.With(ValidNames(host.Hostname, firstLabel(host.Hostname), host.Addresses.V4, host.Addresses.V6))
			fleet.addServed(*host)
		}
	}
	return fleet
}

func (f *fleet) addServed(host Host) {
	for _, n := range host.named(APIServer, Serves) {
		if chain := host.Credentials[n.Holds].Cert.Certs; len(chain) > 0 {
			if f.served = append(f.served, chain); n.IsTheirs() {
				f.theirs = append(f.theirs, chain)
			}
		}
	}
}

// APIServer is where the other hosts reach this one's.
func (n Node) APIServer() string {
	addresses, _ := n.addresses()
	return n.Variables.APIServerAt(append(addresses, n.Name())[0])
}

// addresses are those of a control plane, the access address first.
func (n Node) addresses() (pki.Names, error) {
	var defaults inventory.DefaultAddresses
	if n.Observed != nil {
		defaults = n.Observed.Addresses
	}
	main, _, err := n.Variables.Stacks(defaults)
	return main, err
}

func (n Node) wanted(fleet *fleet) (Wanted, error) {
	variables := n.Variables
	variables.OverrideHostname = n.NodeName()
	want := Wanted{
		NodeName: variables.NodeName(), ControlPlane: variables.IsControlPlane(), SharesEtcdClient: variables.SharesEtcdClient(),
		PluginUsesEtcd: variables.PluginUsesEtcd(),
		Validity:       time.Duration(variables.Validity), RenewBefore: time.Duration(variables.RenewBefore),
		Key: variables.KeySpec(), Force: variables.Force, BeforeUpgrade: n.BeforeUpgrade, Server: variables.LocalServer(),
		Enforce: variables.Enforce, Prune: variables.Prune, SignKubelet: variables.SignKubelets, fleet: fleet,
	}
	if !want.ControlPlane {
		want.Server = variables.WorkerServer(n.Observed.LocalProxy, fleet.first)
	}
	// No address that a worker reports about itself goes into a certificate.
	own, _, err := variables.Stacks(inventory.DefaultAddresses{})
	name, _ := pki.ParseNames(want.NodeName)
	if want.KubeletNames = name.With(own); err != nil || !want.ControlPlane {
		return want, err
	}
	if want.APIServerNames, err = variables.APIServerNames(); err != nil {
		return want, err
	}
	want.APIServerNames = want.APIServerNames.With(fleet.addresses)
	if addresses, _ := n.addresses(); want.SignKubelet {
		want.KubeletNames = want.KubeletNames.With(addresses)
	}
	if _, local := n.Observed.Components[KubeadmEtcd]; local || n.Observed.BeforeKubeadm && variables.KubeadmRunsEtcd() {
		want.EtcdNames, err = variables.EtcdNames(n.Observed.Addresses)
	}
	return want, err
}
