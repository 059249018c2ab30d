package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"clustercerts/internal/inventory"
	"clustercerts/internal/pki"
)

// KubeNode is one host's variables, and what was observed there.
type KubeNode struct {
	Variables inventory.Kube
	// Observed is nil when the host did not answer.
	Observed *KubeHost
	// BeforeUpgrade is KubeWanted's.
	BeforeUpgrade map[string]bool
}

// Name is the host's name in the inventory.
func (n KubeNode) Name() string { return string(n.Variables.Name) }

// KubePlan is the verdict on a whole cluster.
type KubePlan struct {
	Authorities map[KubeCA]KubeAuthority
	// Hosts has the verdict on each host that answered.
	Hosts map[string]KubeVerdict
	// Findings are about the CAs.
	Findings []Finding
	// Notes are no faults.
	Notes []Finding
}

// PlanKube judges every node. The CAs are those of the control planes; when none
// answered, each host's own stand in and nothing can be signed. It fails only on bad variables.
func PlanKube(nodes []KubeNode, now time.Time) (KubePlan, error) {
	plan := KubePlan{Hosts: map[string]KubeVerdict{}}
	controlPlanes := slices.DeleteFunc(slices.Clone(nodes), func(n KubeNode) bool { return !n.Variables.IsControlPlane() })
	plan.findAuthorities(controlPlanes, now)

	var addresses pki.Names
	for _, node := range controlPlanes {
		own, err := node.addresses()
		if err != nil {
			return plan, fmt.Errorf("%s: %w", node.Name(), err)
		}
		addresses = addresses.With(own)
	}
	names, err := nodeNames(nodes)
	if err != nil {
		return plan, err
	}
	for _, node := range nodes {
		if node.Observed == nil {
			continue
		}
		want, err := node.wanted(addresses)
		if err != nil {
			return plan, fmt.Errorf("%s: %w", node.Name(), err)
		}
		want.OtherNodes = names
		authorities := plan.Authorities
		if len(authorities) == 0 {
			authorities = ownAuthorities(*node.Observed)
		}
		plan.Hosts[node.Name()] = CheckKubeHost(want, *node.Observed, authorities, now)
	}
	return plan, nil
}

// APIServer is where the other control planes reach this one's.
func (n KubeNode) APIServer() string {
	addresses, _ := n.addresses()
	return n.Variables.APIServerAt(append(addresses, n.Name())[0])
}

// addresses are those of a control plane, the access address first.
func (n KubeNode) addresses() (pki.Names, error) {
	var defaults inventory.DefaultAddresses
	if n.Observed != nil {
		defaults = n.Observed.Addresses
	}
	main, _, err := n.Variables.Stacks(defaults)
	return main, err
}

func (n KubeNode) wanted(controlPlanes pki.Names) (KubeWanted, error) {
	variables := n.Variables
	variables.OverrideHostname = n.NodeName()
	want := KubeWanted{
		NodeName: variables.NodeName(), ControlPlane: variables.IsControlPlane(), SharesEtcdClient: variables.SharesEtcdClient(),
		Validity: time.Duration(variables.Validity), RenewBefore: time.Duration(variables.RenewBefore),
		Key: variables.KeySpec(), Force: variables.Force, BeforeUpgrade: n.BeforeUpgrade, LocalServer: variables.LocalServer(),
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
	want.APIServerNames = want.APIServerNames.With(controlPlanes)
	if _, local := n.Observed.Components[KubeadmEtcd]; local {
		want.EtcdNames, err = variables.EtcdNames(n.Observed.Addresses)
	}
	return want, err
}

func (p *KubePlan) findAuthorities(controlPlanes []KubeNode, now time.Time) {
	p.Authorities = map[KubeCA]KubeAuthority{}
	for _, ca := range KubeCAs {
		var candidates []KubeAuthority
		var paths, seen []string
		for _, node := range controlPlanes {
			if node.Observed == nil || len(node.Observed.Authorities[ca].Cert.Certs) == 0 {
				continue
			}
			pair := node.Observed.Authorities[ca]
			own := authorityOf(pair, node.Name())
			candidates, paths = append(candidates, own), append(paths, pair.Cert.Path)
			seen = append(seen, node.Name()+" has "+pki.Fingerprint(own.Cert))
		}
		if len(candidates) == 0 {
			continue
		}
		best, dissenters := mostTrusted(candidates)
		authority, path := candidates[best], paths[best]
		p.Authorities[ca] = authority
		if dissenters > 0 {
			p.Findings = append(p.Findings, found(CADisagreed, path, "the control planes disagree: %s", strings.Join(seen, ", ")))
		}
		p.checkAuthority(authority, path, now)
	}
}

// mostTrusted picks the CA that the fewest control planes lack, on a host with its key if there is one.
func mostTrusted(candidates []KubeAuthority) (best, dissenters int) {
	dissenters = len(candidates) + 1
	for i, candidate := range candidates {
		lacking := len(slices.DeleteFunc(slices.Clone(candidates), func(other KubeAuthority) bool { return other.Trusted.HasCA(candidate.Cert) }))
		if lacking < dissenters || lacking == dissenters && candidates[best].Holder == "" && candidate.Holder != "" {
			best, dissenters = i, lacking
		}
	}
	return best, dissenters
}

func (p *KubePlan) checkAuthority(authority KubeAuthority, path string, now time.Time) {
	// Leaves end with their CA, so the warning comes when they start to be cut short.
	const warnBefore = 365 * inventory.Day
	switch cert := authority.Cert; {
	case !pki.ValidAt(cert, now):
		p.Findings = append(p.Findings, found(CAExpired, path, "the CA is valid only from %s to %s", pki.Date(cert.NotBefore), pki.Date(cert.NotAfter)))
	case NearEnd(cert, 0, now) && NearEnd(cert, warnBefore, now):
		p.Findings = append(p.Findings, found(CAExpiring, path, "the CA ends on %s, and no certificate is renewed past that", pki.Date(cert.NotAfter)))
	}
	if authority.Holder == "" {
		p.Notes = append(p.Notes, found(ExternalCA, path, "no control plane has its key, so its certificates are renewed elsewhere"))
	}
}

// authorityOf picks the certificate that the key belongs to. Without a key it is the first, as for kubeadm.
func authorityOf(pair Pair, host string) KubeAuthority {
	certs := pair.Cert.Certs
	if i := slices.IndexFunc(certs, pair.Key.ID.Fits); i >= 0 {
		return KubeAuthority{Cert: certs[i], Trusted: certs, Holder: host}
	}
	return KubeAuthority{Cert: certs.Leaf(), Trusted: certs}
}

func ownAuthorities(host KubeHost) map[KubeCA]KubeAuthority {
	authorities := map[KubeCA]KubeAuthority{}
	for ca, pair := range host.Authorities {
		authorities[ca] = KubeAuthority{Cert: pair.Cert.Certs.Leaf(), Trusted: pair.Cert.Certs}
	}
	return authorities
}

// Refusal says why the plan must not be carried out on these hosts, or is nil.
func (p KubePlan) Refusal(targets, controlPlanes []KubeNode) error {
	if !slices.ContainsFunc(controlPlanes, func(n KubeNode) bool { return n.Observed != nil }) {
		return Refuse(NoControlPlane, "bring one back, and check that the inventory has the group kube_control_plane",
			"refusing to renew: no control plane answered, and only they know the cluster's CA")
	}
	var blocked []string
	for _, node := range targets {
		for _, finding := range p.Hosts[node.Name()].Blocked {
			blocked = append(blocked, node.Name()+": "+finding.String())
		}
	}
	const shown = 20
	if len(blocked) > shown {
		blocked = append(blocked[:shown], fmt.Sprintf("and %d more", len(blocked)-shown))
	}
	list := strings.Join(blocked, "\n")
	for _, finding := range p.Findings {
		if finding.Code == CADisagreed {
			return Refuse(finding.Code, "copy the CA that the running cluster trusts, and its key, to the control planes that differ",
				"refusing to renew: %s: %s", finding.Path, finding.Message)
		}
		if finding.Code == CAExpired && len(blocked) > 0 {
			return Refuse(finding.Code, "check the clocks; a Kubernetes CA has to be renewed by hand, on every host",
				"refusing to renew: %s: %s\n%s", finding.Path, finding.Message, list)
		}
	}
	if len(blocked) == 0 {
		return nil
	}
	return Refuse(ExternalCA, "have your CA renew these and run again to restart their users, or bring back a control plane that has the CA's key",
		"refusing to renew: no control plane that answered has the CA's key\n%s", list)
}
