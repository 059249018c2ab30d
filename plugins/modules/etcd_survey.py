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
  - The first step of the etcd_certs role. It returns no private key.
  - It changes nothing.
  - The action plugin joins the report to the host's inventory variables and returns both as survey, for etcd_plan.
module: etcd_survey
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
short_description: Observe a host's etcd certificates and what its etcd serves and trusts
"""

EXAMPLES = r"""
- name: Look at the host
  clustercerts.kubespray.etcd_survey:
  register: looked
"""

RETURN = r"""
holds_ca_key:
  description: Whether the key of a CA in ca.pem is here.
  returned: always
  type: bool
report:
  description: What was observed. The action plugin moves it into survey.
  returned: when there is one
  type: str
"""
