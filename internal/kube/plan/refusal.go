package plan

import (
	"fmt"
	"slices"
	"strings"

	"clustercerts/internal/finding"
)

// Blocked is a fault that a run cannot repair.
type Blocked struct {
	finding.Finding
	// Cause is what stands in the way. Name is the Kind's, for a fault of a credential.
	Cause finding.Code
	Name  string
}

// obstacles has, for each Cause, what it means and the way out.
var obstacles = map[finding.Code]struct{ why, hint string }{
	finding.ExternalCA: {
		"no control plane that answered can sign with it",
		"have your CA renew these and run again to restart their users, or bring back a control plane that has the CA's key",
	},
	finding.NotOurs:   {hint: "delete that file, or give its entry in kube_certs_kubeconfigs a path of its own"},
	finding.CAExpired: {"it is outside its dates", "check the clocks, then run renew_kube_ca.yml"},
	finding.CADisagreed: {
		"the control planes disagree on it", "copy the CA that the running cluster trusts, and its key, to the control planes that differ",
	},
	finding.CADiffers:          {hint: "copy that CA from a control plane, or from a backup, to that host, then run again"},
	finding.CAOutdated:         {"this host's copy of it is outside its dates", "run renew_kube_ca.yml"},
	finding.CARetired:          {hint: "run rotate_all.yml -e kube_certs_rotate_until=finish, which repairs the whole host"},
	finding.ForeignCertificate: {hint: "set that host's kube_override_hostname to its node's name, then run again"},
	finding.WouldNotServe:      {hint: "use a CA that allows these names and usages, or take the name out of the inventory"},
	finding.WouldLoseClient: {
		hint: "set the clock of the host that would reject it, or copy the cluster's CA certificate there; then run again",
	},
	finding.TheirFile:            {hint: "have its issuer renew it, or do what the message says; then run again"},
	finding.WouldNotStart:        {hint: "put that file back from another control plane or a backup, or correct the flag; then run again"},
	finding.OutOfService:         {hint: "see its manifest, its log in /var/log/pods and the kubelet's journal; mend the cause and run again"},
	finding.ServerDiffers:        {hint: "correct its server, or add that name to supplementary_addresses_in_ssl_keys; then run again"},
	finding.EncryptionUnreadable: {hint: EncryptionHint},
	finding.EncryptionNotLoaded:  {hint: EncryptionHint},
	finding.EncryptionDiffers:    {hint: EncryptionHint},
	finding.BadInventory:         {hint: "correct the variable, then run again"},
}

// Refusal says why no part of the plan may be carried out, or is nil.
func (p Plan) Refusal(controlPlanes []Node) error {
	if !slices.ContainsFunc(controlPlanes, func(n Node) bool { return n.Observed != nil }) {
		return finding.Refuse(finding.NoControlPlane, "bring one back, and check that the inventory has the group kube_control_plane",
			"refusing to renew: no control plane answered, and only they know the cluster's CA")
	}
	// These may be the control planes of two clusters. The first finding is about the first CA.
	if p.Authorities[ClusterCA].Disputed {
		return finding.Refuse(finding.CADisagreed, obstacles[finding.CADisagreed].hint,
			"refusing to renew: %s: %s", p.Findings[0].Path, p.Findings[0].Message)
	}
	return nil
}

// Unrepaired says what the plan leaves wrong on these hosts, or is nil. The rest can go ahead, but the run must then fail.
func (p Plan) Unrepaired(targets []Node) *finding.Refusal {
	var lines, hints []string
	var first finding.Code
	add := func(cause finding.Code, line string) {
		if lines = append(lines, line); first == "" {
			first = cause
		}
		if hint := obstacles[cause].hint; !slices.Contains(hints, hint) {
			hints = append(hints, hint)
		}
	}
	for _, fault := range p.Findings {
		if fault.Code == finding.CADisagreed || fault.Code == finding.CAExpired {
			add(fault.Code, fault.String())
		}
	}
	for _, node := range targets {
		if err := p.BadVariables[node.Name()]; err != nil {
			add(finding.BadInventory, node.Name()+": "+err.Error())
		}
		for _, blocked := range p.Hosts[node.Name()].Blocked {
			add(blocked.Cause, node.Name()+": "+blocked.String())
		}
	}
	for _, blocked := range p.Hosts[ControllerName].Blocked {
		add(blocked.Cause, ControllerName+": "+blocked.String())
	}
	if lines == nil {
		return nil
	}
	const shown = 20
	if len(lines) > shown {
		lines = append(lines[:shown], fmt.Sprintf("and %d more", len(lines)-shown))
	}
	message := fmt.Sprintf("this could not be repaired (%s):\n%s", first, strings.Join(lines, "\n"))
	return &finding.Refusal{Code: first, Message: message, Hint: strings.Join(hints, "\nhint: ")}
}

// outOfService says which programs do not work on these hosts, or is nil.
func (p Plan) outOfService(nodes []Node) *finding.Refusal {
	var lines []string
	for _, node := range nodes {
		for _, fault := range p.Hosts[node.Name()].Down {
			lines = append(lines, node.Name()+": "+fault.String())
		}
	}
	if lines == nil {
		return nil
	}
	return &finding.Refusal{
		Code: finding.OutOfService, Message: "the cluster is not working: " + finding.Some(lines), Hint: obstacles[finding.OutOfService].hint,
	}
}
