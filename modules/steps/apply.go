package steps

import (
	"cmp"
	"slices"
	"strings"

	"clustercerts/internal/ansible"
	etcdapply "clustercerts/internal/etcd/apply"
	"clustercerts/internal/finding"
	kubeapply "clustercerts/internal/kube/apply"
	kubeplan "clustercerts/internal/kube/plan"
	"clustercerts/internal/pki"
	"clustercerts/internal/rules"
	"clustercerts/internal/signer"
	"clustercerts/modules/etcdcert"
	"clustercerts/modules/round"
)

type applyArgs struct {
	Work *ansible.Packed[round.Work] `json:"work" validate:"required"`
	// Deliveries are from the action plugin, once the signers have answered.
	Deliveries []ansible.Packed[signer.Delivery] `json:"deliveries"`
}

// apply makes a host's changes, or returns the request that the signers must answer first.
func apply(task *ansible.Task, args applyArgs) (any, error) {
	var delivery *signer.Delivery
	for _, part := range args.Deliveries {
		joined := signer.Join(*cmp.Or(delivery, &part.Value), part.Value)
		delivery = &joined
	}
	switch work := args.Work.Value; {
	case work.Plugins != nil:
		return evictPlugins(task, *work.Plugins)
	case work.Etcd != nil:
		return etcdcert.Do(task, etcdapply.Job{Want: *work.Etcd, Delivery: delivery, CheckMode: task.CheckMode, Warn: task.Warn})
	case len(work.Kube.Evict) > 0:
		return evict(task, *work.Kube)
	case delivery != nil:
		return applyKube(task, *work.Kube, *delivery)
	case work.Waits && !task.CheckMode:
		request, err := kubeapply.Request(*work.Kube)
		return map[string]any{"request": ansible.Pack(request)}, err
	default:
		return applyKube(task, *work.Kube, signer.Delivery{})
	}
}

type applied struct {
	Changes []kubeChange `json:"changes"`
}

type kubeChange struct {
	Path         string            `json:"path"`
	Reasons      []finding.Finding `json:"reasons"`
	SerialBefore string            `json:"serial_before,omitempty"`
	SerialAfter  string            `json:"serial_after,omitempty"`
}

func applyKube(task *ansible.Task, work kubeplan.Work, delivery signer.Delivery) (result applied, err error) {
	changes, signed := work.Changes, delivery.Certs
	if !task.CheckMode {
		changes, err = kubeapply.Apply(work, delivery)
	}
	for _, change := range changes {
		done := kubeChange{Path: change.Path, Reasons: change.Reasons, SerialAfter: pki.Serial(signed[change.Key()].Leaf())}
		if change.Issue != nil {
			done.SerialBefore = change.Issue.Replaces
		}
		task.Outcome.Steps = append(task.Outcome.Steps, change.Step(""))
		if change.Does == kubeplan.RelinkPlugin {
			task.Warn("restart the network plugin's pods, so that they load the new %s", change.Path)
		}
		task.Changed, result.Changes = true, append(result.Changes, done)
		task.Diffs = append(task.Diffs, diff(change, work, signed))
	}
	return result, err
}

// diff shows the certificates as they were signed, where check mode shows them as planned.
func diff(change kubeplan.Change, work kubeplan.Work, signed map[string]pki.Certs) ansible.Diff {
	after := change.After
	// A copy is described in its original's words. Its own come first, as etcd's two certificates read alike.
	for _, original := range append([]kubeplan.Change{change}, work.Changes...) {
		if leaf := signed[original.Key()].Leaf(); leaf != nil && original.Issue != nil {
			after = strings.ReplaceAll(after, original.Issue.Description, rules.DescribeCert(leaf))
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
