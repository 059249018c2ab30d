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
  - The last step of rotate_all.yml. It takes old logins from the host's backups, and signs new ones and a token with the old keys there.
  - It fails if one gets in, or if a credential of today does not, or if there is none to try. It notes each refusal in the history, and does nothing in check mode.
module: retired_check
options:
  etcd_survey:
    description: This host's, from etcd_survey.
    type: str
  kube_survey:
    description: This host's, from kube_survey.
    type: str
  record:
    description: What the job has retired. Without it, there is nothing to try.
    type: str
short_description: Try credentials from before a rotation on this host's etcd and API server
"""

EXAMPLES = r"""
- name: Try the old credentials
  clustercerts.kubespray.retired_check:
    etcd_survey: "{{ looked_at_etcd.survey }}"
    kube_survey: "{{ looked_at_kubernetes.survey }}"
"""

RETURN = r"""
refused:
  description: Which server refused which credential.
  elements: str
  returned: always
  type: list
"""
