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
    - The last step of the kube_certs role. It fails when a server rejects a login, or a kubeconfig does not trust its server.
    - A server that does not answer at all draws a warning. It changes nothing, and does nothing in check mode.
  module: kube_check
  options:
    check:
      description: This host's check, from kube_plan.
      required: true
      type: str
  short_description: Log in to the API server, the kubelet and etcd with this host's own files
EXAMPLES: |
  - name: Connect with the files as they are now
    clustercerts.kubespray.kube_check:
      check: "{{ plan.hosts[inventory_hostname].check }}"
    when: plan.hosts[inventory_hostname].check is defined
RETURN:
  connected:
    description: How many logins worked.
    returned: always
    type: int
