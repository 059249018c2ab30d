// Package retiredcheck is the retired_check module.
package retiredcheck

import (
	"context"
	"errors"

	"clustercerts/internal/ansible"
	"clustercerts/internal/etcdpki"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/retired"
)

// Module shows that a rotation has shut the old credentials out.
var Module = ansible.Define(ansible.Doc{
	Name:    "retired_check",
	Summary: "Try credentials from before a rotation on this host's etcd and API server",
	Description: []string{
		"The last step of rotate_all.yml. It takes old logins from the host's backups, and signs new ones and a token with the old keys there.",
		"It fails if one gets in, or if a credential of today does not. It changes nothing, and does nothing in check mode.",
	},
	Examples: `- name: Try the old credentials
  clustercerts.kubespray.retired_check:
    etcd_survey: "{{ looked_at_etcd.survey }}"
    kube_survey: "{{ looked_at_kubernetes.survey }}"
`,
}, run)

// Args are the options.
type Args struct {
	Etcd *ansible.Survey[inventory.Etcd, etcdpki.Report] `json:"etcd_survey" doc:"This host's, from etcd_survey."`
	Kube *kubefiles.Survey                               `json:"kube_survey" doc:"This host's, from kube_survey."`
}

// Result is what the module returns.
type Result struct {
	Refused []string `json:"refused" doc:"Which server refused which credential."`
}

func run(task *ansible.Task, args Args) (Result, error) {
	ctx, outcome := context.Background(), retired.Outcome{Refused: []string{}}
	var etcdErr, kubeErr error
	if survey := args.Etcd; survey != nil && survey.Report != nil && !task.CheckMode {
		etcdErr = outcome.Etcd(ctx, survey.Variables.CertDir, *survey.Report)
	}
	if survey := args.Kube; survey != nil && survey.Report != nil && survey.Variables.IsControlPlane() && !task.CheckMode {
		kubeErr = outcome.Kube(ctx, survey.Variables.Paths(), *survey.Report)
	}
	for _, why := range outcome.Untried {
		task.Warn("nothing was tried on %s", why)
	}
	return Result{Refused: outcome.Refused}, errors.Join(etcdErr, kubeErr)
}
