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
    - The third step of the kube_certs role. A request proves possession of a key and claims nothing.
    - Where a new key is needed it is made here, and waits under a hidden name until kube_cert installs it. Check mode does nothing.
  module: kube_request
  options:
    work:
      description: This host's work, from kube_plan.
      required: true
      type: str
  short_description: Make the signing requests for a host's Kubernetes certificates
EXAMPLES: |
  - name: Ask for certificates
    clustercerts.kubespray.kube_request:
      work: "{{ plan.hosts[inventory_hostname].work }}"
    register: asked
RETURN:
  requests:
    description: For kube_sign.
    returned: when there is one
    type: str
