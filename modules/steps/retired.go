package steps

import (
	"context"
	"errors"

	"clustercerts/internal/ansible"
	etcdplan "clustercerts/internal/etcd/plan"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	kubeapply "clustercerts/internal/kube/apply"
	"clustercerts/internal/retired"
)

type retiredArgs struct {
	Etcd *ansible.Survey[inventory.Etcd, etcdplan.Report] `json:"etcd_survey"`
	Kube *kubeapply.Survey                                `json:"kube_survey"`
	// Record is what the job has retired. Without it, there is nothing to try.
	Record ansible.Packed[*job.Record] `json:"record"`
}

type refused struct {
	Refused []string `json:"refused"`
}

// checkRetired fails if a credential from before a rotation gets in, if one of today does not, or if there is none to try.
func checkRetired(task *ansible.Task, args retiredArgs) (refused, error) {
	result := refused{Refused: []string{}}
	if args.Record.Value == nil || task.CheckMode {
		return result, nil
	}
	ctx, proof := context.Background(), retired.Proof{Job: *args.Record.Value}
	var etcdErr, kubeErr error
	if survey := args.Etcd; survey != nil && survey.Report != nil {
		etcdErr = proof.Etcd(ctx, survey.Variables.CertDir, *survey.Report)
	}
	if survey := args.Kube; survey != nil && survey.Report != nil && survey.Variables.IsControlPlane() {
		kubeErr = proof.Kube(ctx, survey.Variables.Paths(), *survey.Report)
	}
	for _, why := range proof.Untried {
		task.Warn("nothing was tried on %s", why)
	}
	for _, refusal := range proof.Refused {
		result.Refused = append(result.Refused, refusal.Server+" refuses "+refusal.Credential)
	}
	task.Outcome.Refused = proof.Refused
	return result, errors.Join(etcdErr, kubeErr)
}
