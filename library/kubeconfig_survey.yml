---
# Generated from the Go structs by `make generate`.
DOCUMENTATION:
  attributes:
    check_mode:
      description: Predicts its changes and makes none.
      support: full
    diff_mode:
      description: Shows nothing under --diff.
      support: none
  author: The clustercerts authors
  description:
    - Run it on the controller, before kube_plan or cert_report. It changes nothing, and returns no key.
  module: kubeconfig_survey
  options:
    admin_copy:
      description: Kubespray's copy of admin.conf. It need not exist.
      type: str
    kubeconfigs:
      description: The declared kubeconfigs.
      elements: dict
      suboptions:
        groups:
          description: That user's groups.
          elements: str
          type: list
        path:
          description: 'The file on the controller: an absolute path, or one that starts with ~/.'
          required: true
          type: str
        server:
          description: The API server's URL. By default the load balancer, or else the first control plane.
          type: str
        user:
          description: Who it logs in as.
          required: true
          type: str
        validity:
          description: The certificate's life, such as 30d. By default kube_cert_validity_period.
          type: str
      type: list
  short_description: Look at the kubeconfigs on the controller
EXAMPLES: |
  - name: Look at the kubeconfigs
    clustercerts.kubespray.kubeconfig_survey:
      kubeconfigs:
        - { path: ~/.kube/ci.conf, user: ci, groups: [deployers], validity: 30d }
    delegate_to: localhost
    run_once: true
    register: looked
RETURN:
  survey:
    description: For kube_plan and cert_report.
    returned: when there is one
    type: str
