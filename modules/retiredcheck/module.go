// Package retiredcheck is the retired_check module.
package retiredcheck

import (
	"context"
	"errors"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/job"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/retired"
)

// Module shows that a rotation has shut the old credentials out.
var Module = ansible.Define(ansible.Doc{
	Name:    "retired_check",
	Summary: "Try credentials from before a rotation on this host's etcd and API server",
	Description: []string{
		"The last step of rotate_all.yml. It takes old logins from the host's backups, and signs new ones and a token with the old keys there.",
		"It fails if one gets in, or if a credential of today does not, or if there is none to try. It notes each refusal in the history, and does nothing in check mode.",
	},
	Examples: `- name: Try the old credentials
  clustercerts.kubespray.retired_check:
    etcd_survey: "{{ looked_at_etcd.survey }}"
    kube_survey: "{{ looked_at_kubernetes.survey }}"
`,
}, run)

// Args are the options.
type Args struct {
	Etcd   *ansible.Survey[inventory.Etcd, etcdpki.Report] `json:"etcd_survey" doc:"This host's, from etcd_survey."`
	Kube   *kubefiles.Survey                               `json:"kube_survey" doc:"This host's, from kube_survey."`
	Record ansible.Packed[*job.Record]                     `json:"record" doc:"What the job has retired. Without it, there is nothing to try."`
}

// Result is what the module returns.
type Result struct {
	Refused []string `json:"refused" doc:"Which server refused which credential."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	result := Result{Refused: []string{}}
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
