// Package kubeadmincopy is the kube_admin_copy module.
package kubeadmincopy

import (
	"clustercerts/internal/ansible"
	"clustercerts/internal/inventory"
	"clustercerts/internal/kubefiles"
)

// Module brings a copy of admin.conf up to date.
var Module = ansible.Define(ansible.Doc{
	Name:    "kube_admin_copy",
	Summary: "Bring a copy of admin.conf, such as Kubespray's on the controller, up to date",
	Description: []string{
		"Run it on a control plane. It returns the kubeconfig with the CAs and the login of that host's admin.conf, and writes nothing.",
		"Only a context that logs in as this cluster's administrator changes. Its names and its server stay.",
		"Its option and its result hold a private key, so set no_log.",
	},
	Examples: `- name: Compare it with admin.conf
  clustercerts.kubespray.kube_admin_copy:
    content: "{{ lookup('file', 'artifacts/admin.conf') }}"
  register: copied
  no_log: true
`,
}, run)

// Args are the options.
type Args struct {
	Content   ansible.Verbatim `json:"content" doc:"The copy."`
	ConfigDir string           `json:"kube_config_dir" default:"/etc/kubernetes" validate:"abspath" doc:"Kubernetes' directory."`
	CertDir   string           `json:"kube_cert_dir" validate:"omitempty,abspath" doc:"Its certificate directory. By default, ssl in kube_config_dir."`
}

// Result is what the module returns.
type Result struct {
	Stale   bool   `json:"stale" doc:"Whether the copy has to change."`
	Content string `json:"content,omitempty" doc:"The new copy, if it is stale."`
}

func run(_ *ansible.Task, args Args) (Result, error) {
	content, err := kubefiles.FreshAdminCopy(inventory.NewKubePaths(args.ConfigDir, args.CertDir), []byte(args.Content))
	return Result{Stale: content != nil, Content: string(content)}, err
}
