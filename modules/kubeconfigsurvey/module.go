// Package kubeconfigsurvey is the kubeconfig_survey module.
package kubeconfigsurvey

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubefiles"
	"clustercerts/internal/kubepki"
)

// Module looks at the controller's kubeconfigs.
var Module = ansible.Define(ansible.Doc{
	Name:        "kubeconfig_survey",
	Summary:     "Look at the kubeconfigs on the controller",
	Description: []string{"Run it on the controller, before kube_plan or cert_report. It changes nothing, and returns no key."},
	Examples: `- name: Look at the kubeconfigs
  clustercerts.kubespray.kubeconfig_survey:
    kubeconfigs:
      - { path: ~/.kube/ci.conf, user: ci, groups: [deployers], validity: 30d }
  delegate_to: localhost
  run_once: true
  register: looked
`,
}, run)

// Args are the options.
type Args struct {
	Kubeconfigs []inventory.Kubeconfig `json:"kubeconfigs" validate:"dive" doc:"The declared kubeconfigs."`
	AdminCopy   string                 `json:"admin_copy" validate:"omitempty,abspath" doc:"Kubespray's copy of admin.conf. It need not exist."`
}

// Result is what the module returns.
type Result struct {
	Survey *ansible.Packed[[]kubepki.ControllerFile] `json:"survey,omitempty" doc:"For kube_plan and cert_report."`
}

func run(_ *ansible.Task, args Args) (Result, error) {
	files, err := kubefiles.SurveyController(args.Kubeconfigs, args.AdminCopy)
	if err != nil {
		return Result{}, err
	}
	return Result{Survey: ansible.Pack(files)}, nil
}
