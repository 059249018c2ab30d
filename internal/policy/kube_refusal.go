package policy

import (
	"fmt"
	"slices"
	"strings"
)

// KubeBlocked is a fault that a run cannot repair.
type KubeBlocked struct {
	Finding
	// Cause is what stands in the way. Name is the KubeKind's, for a fault of a credential.
	Cause Code
	Name  string
}

// kubeObstacles has, for each Cause, what it means and the way out.
var kubeObstacles = map[Code]struct{ why, hint string }{
	ExternalCA: {
		"no control plane that answered can sign with it",
		"have your CA renew these and run again to restart their users, or bring back a control plane that has the CA's key",
	},
	CAExpired:    {"it is outside its dates", "check the clocks; a Kubernetes CA has to be renewed by hand, on every host"},
	CADisagreed:  {"the control planes disagree on it", "copy the CA that the running cluster trusts, and its key, to the control planes that differ"},
	CAOutdated:   {"this host's copy of it is outside its dates", "copy the CA's current certificate to that host, then run again"},
	BadInventory: {hint: "correct the variable, then run again"},
}

// Refusal says why no part of the plan may be carried out, or is nil.
func (p KubePlan) Refusal(controlPlanes []KubeNode) error {
	if !slices.ContainsFunc(controlPlanes, func(n KubeNode) bool { return n.Observed != nil }) {
		return Refuse(NoControlPlane, "bring one back, and check that the inventory has the group kube_control_plane",
			"refusing to renew: no control plane answered, and only they know the cluster's CA")
	}
	// These may be the control planes of two clusters. The first finding is about the first CA.
	if p.Authorities[ClusterCA].Disputed {
		return Refuse(CADisagreed, kubeObstacles[CADisagreed].hint, "refusing to renew: %s: %s", p.Findings[0].Path, p.Findings[0].Message)
	}
	return nil
}

// Undone says what the plan leaves wrong on these hosts, or is nil. The rest can go ahead, but the run must then fail.
func (p KubePlan) Undone(targets []KubeNode) *Refusal {
	var lines, hints []string
	var first Code
	add := func(cause Code, line string) {
		if lines = append(lines, line); first == "" {
			first = cause
		}
		if hint := kubeObstacles[cause].hint; !slices.Contains(hints, hint) {
			hints = append(hints, hint)
		}
	}
	for _, finding := range p.Findings {
		if finding.Code == CADisagreed || finding.Code == CAExpired {
			add(finding.Code, finding.String())
		}
	}
	for _, node := range targets {
		if err := p.BadVariables[node.Name()]; err != nil {
			add(BadInventory, node.Name()+": "+err.Error())
		}
		for _, blocked := range p.Hosts[node.Name()].Blocked {
			add(blocked.Cause, node.Name()+": "+blocked.String())
		}
	}
	if lines == nil {
		return nil
	}
	const shown = 20
	if len(lines) > shown {
		lines = append(lines[:shown], fmt.Sprintf("and %d more", len(lines)-shown))
	}
	message := fmt.Sprintf("this could not be repaired (%s):\n%s", first, strings.Join(lines, "\n"))
	return &Refusal{Code: first, Message: message, Hint: strings.Join(hints, "\nhint: ")}
}
