# Generated from the Go structs by `make generate`. The module itself is in the binary.

DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Predicts its changes and makes none.
    support: full
  diff_mode:
    description: Shows nothing under --diff.
    support: none
author: The clustercerts authors
description:
  - The fourth step of the kube_certs role. It reads the CAs' keys and writes nothing.
  - With outside_orders from kube_plan it runs on the controller instead, and asks the outside signer.
  - Each identity comes from the orders. Only the public key comes from a request.
module: kube_sign
options:
  orders:
    description: One batch from kube_plan.
    required: true
    type: str
  requests:
    description: What kube_request returned, by host.
    type: dict
  sign_command:
    description: The outside signer's command. Neither it nor its output is ever returned.
    type: str
  sign_dir:
    description: Or the outside signer's directory.
    type: str
  sign_timeout:
    default: 60
    description: Seconds for one call of the command.
    type: int
short_description: Sign a batch of Kubernetes certificates on a control plane
"""

EXAMPLES = r"""
- name: Sign
  clustercerts.kubespray.kube_sign:
    orders: "{{ plan.batches[0].orders }}"
    requests:
      node1: "{{ hostvars.node1.asked.requests }}"
  delegate_to: "{{ plan.batches[0].signer }}"
  run_once: true
  register: batch
"""

RETURN = r"""
signed:
  contains:
    delivery:
      description: For kube_cert.
      returned: always
      type: str
    host:
      description: Its name in the inventory.
      returned: always
      type: str
  description: One entry for each host that gets certificates.
  elements: dict
  returned: always
  type: list
"""
