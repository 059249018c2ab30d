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
  - The first step of renew.yml. It changes nothing and returns no private key.
  - Its result is that of etcd_survey, and it fails where that would.
  - On a Kubernetes node the action plugin adds kube_survey, for kube_plan. If that half fails, it adds kube_failed instead.
module: renew_survey
options:
  client:
    description: An entry of etcd_certs_clients. With it, only that client's files are observed.
    suboptions:
      dir:
        description: Where the files and ca.pem go. By default that host's etcd_cert_dir.
        type: str
      host:
        description: Any host of the inventory.
        required: true
        type: str
      name:
        description: Its files are client-NAME.pem and client-NAME-key.pem, and its CN is etcd-client-NAME.
        required: true
        type: str
      owner:
        description: The user that reads them. By default etcd_owner.
        type: str
    type: dict
  inventory:
    description: The host's variables. The action plugin sets this.
    type: dict
  kube_inventory:
    description: The variables for kube_survey. The action plugin sets this.
    type: dict
short_description: Do the work of etcd_survey and kube_survey in one execution
"""

EXAMPLES = r"""
- name: Look at the host
  clustercerts.kubespray.renew_survey:
  register: looked
"""

RETURN = r"""
holds_ca_key:
  description: Whether the key of a CA in ca.pem is here.
  returned: always
  type: bool
kube_report:
  description: The action plugin moves it into kube_survey.
  returned: when there is one
  type: str
report:
  description: What was observed. The action plugin moves it into survey.
  returned: when there is one
  type: str
"""
