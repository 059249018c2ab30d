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
  - The first step of the cert_audit role. It changes nothing, leaves nothing on the host and returns no private key.
  - The action plugin joins the report to the host's inventory variables and returns both as survey, for cert_report.
module: cert_audit
options:
  inventory:
    description: The host's variables. The action plugin sets this.
    type: dict
  objects:
    default: false
    description: Also read Secrets and caBundles from this control plane's API server.
    type: bool
short_description: Observe all of a host's certificates and the processes that use them
"""

EXAMPLES = r"""
- name: Look at the host
  clustercerts.kubespray.cert_audit:
  ignore_unreachable: true
  register: looked
"""

RETURN = r"""
report:
  description: What was observed. The action plugin moves it into survey.
  returned: when there is one
  type: str
"""
