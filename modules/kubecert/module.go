// Package kubecert is the kube_cert module.
package kubecert

import (
	"slices"
	"strings"

	"clustercerts/internal/ansible"
	"clustercerts/internal/finding"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
	"clustercerts/internal/pki"
	"clustercerts/internal/plan"
	"clustercerts/internal/signer"
)

// Module installs a host's certificates and repairs its kubeconfigs.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_cert",
	Summary: "Install a host's renewed Kubernetes certificates and repair its kubeconfigs",
	Description: []string{
		"The fifth step of the kube_certs role. A certificate is installed only if it verifies on this host and says what was asked for.",
		"A new login is first shown to its server, and is refused if that rejects it and admits the old one.",
		"Each file is backed up, replaced by a rename, and read again.",
		"It writes a CA, the service account key or a ConfigMap only for the goals renew and rotate, and restarts nothing.",
	},
	Diff: "Describes changed certificates, and never shows a key.",
	Examples: `- name: Install
  clustercerts.kubespray.kube_cert:
    work: "{{ plan.hosts[inventory_hostname].work }}"
    certificates: "{{ batch.signed | selectattr('host', '==', inventory_hostname) | map(attribute='certificates') }}"
`,
}, run)

// Args are the options.
type Args struct {
	Work       *ansible.Packed[kubepki.Work]     `json:"work" validate:"required" doc:"This host's work, from kube_plan."`
	Deliveries []ansible.Packed[signer.Delivery] `json:"deliveries" doc:"This host's, from each call of kube_sign."`
}

// Result is what the module returns.
type Result struct {
	Changes []Change `json:"changes" doc:"The credentials that changed."`
}

// Change is one credential's.
type Change struct {
	Path         string            `json:"path" doc:"The certificate or kubeconfig."`
	Reasons      []finding.Finding `json:"reasons" doc:"Why it changed."`
	SerialBefore string            `json:"serial_before,omitempty" doc:"The serial that a new certificate replaced."`
	SerialAfter  string            `json:"serial_after,omitempty" doc:"The new certificate's serial. Check mode has none."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	var delivery signer.Delivery
	for _, packed := range args.Deliveries {
		delivery = signer.Join(delivery, packed.Value)
	}
	signed := delivery.Certs
	result, changes, err := Result{Changes: []Change{}}, args.Work.Value.Changes, error(nil)
	if !task.CheckMode {
		changes, err = kubefiles.Apply(args.Work.Value, delivery)
	}
	for _, change := range changes {
		done := Change{Path: change.Path, Reasons: change.Reasons, SerialAfter: pki.Serial(signed[change.Key()].Leaf())}
		if change.Issue != nil {
			done.SerialBefore = change.Issue.Replaces
		}
		task.Outcome.Steps = append(task.Outcome.Steps, change.Step(""))
		if change.Does == kubepki.RelinkPlugin {
			task.Warn("restart the network plugin's pods, so that they load the new %s", change.Path)
		}
		task.Changed, result.Changes = true, append(result.Changes, done)
		task.Diffs = append(task.Diffs, diff(change, args.Work.Value, signed))
	}
	return result, err
}

// diff shows the certificates as they were signed, where check mode shows them as planned.
func diff(change kubepki.Change, work kubepki.Work, signed map[string]pki.Certs) ansible.Diff {
	after := change.After
	// A copy is described in its original's words. Its own come first, as etcd's two certificates read alike.
	for _, original := range append([]kubepki.Change{change}, work.Changes...) {
		if leaf := signed[original.Key()].Leaf(); leaf != nil && original.Issue != nil {
			after = strings.ReplaceAll(after, original.Issue.Description, plan.DescribeCert(leaf))
		}
	}
	var codes []string
	for _, reason := range change.Reasons {
		if !slices.Contains(codes, string(reason.Code)) {
			codes = append(codes, string(reason.Code))
		}
	}
	return ansible.Diff{Path: change.Path, Before: change.Before, After: after + "because: " + strings.Join(codes, ", ") + "\n"}
}
