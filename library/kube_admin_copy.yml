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
    - Run it on a control plane. It returns the kubeconfig with the CAs and the login of that host's admin.conf, and writes nothing.
    - Only a context that logs in as this cluster's administrator changes. Its names and its server stay.
    - Its option and its result hold a private key, so set no_log.
  module: kube_admin_copy
  options:
    content:
      description: The copy.
      type: str
    kube_cert_dir:
      description: Its certificate directory. By default, ssl in kube_config_dir.
      type: str
    kube_config_dir:
      default: /etc/kubernetes
      description: Kubernetes' directory.
      type: str
  short_description: Bring a copy of admin.conf, such as Kubespray's on the controller, up to date
EXAMPLES: |
  - name: Compare it with admin.conf
    clustercerts.kubespray.kube_admin_copy:
      content: "{{ lookup('file', 'artifacts/admin.conf') }}"
    register: copied
    no_log: true
RETURN:
  content:
    description: The new copy, if it is stale.
    returned: when there is one
    type: str
  stale:
    description: Whether the copy has to change.
    returned: always
    type: bool
