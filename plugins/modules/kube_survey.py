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
  - The first step of the kube_certs role. It needs no working API and returns no private key.
  - It changes nothing.
  - The action plugin joins the report to the host's inventory variables and returns both as survey, for kube_plan.
module: kube_survey
options:
  inventory:
    description: The host's variables. The action plugin sets this.
    type: dict
  objects:
    default: false
    description: With use, also read pods, Secrets and ConfigMaps from this control plane's API server.
    type: bool
  use:
    default: false
    description: Also see who trusts the CAs and who relies on them, for the goals renew and rotate.
    type: bool
short_description: Observe a host's Kubernetes certificates and the processes that use them
"""

EXAMPLES = r"""
- name: Look at the host
  clustercerts.kubespray.kube_survey:
  register: looked
"""

RETURN = r"""
report:
  description: What was observed. The action plugin moves it into survey.
  returned: when there is one
  type: str
serials:
  description: The serial of each certificate.
  elements: str
  returned: when there is one
  type: list
"""
