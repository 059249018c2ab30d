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
  - The last step of a round that changed something. It fails when a member rejects the host, or the host does not trust a member.
  - A member that does not answer at all draws a warning. It changes nothing, and does nothing in check mode.
module: etcd_check
options:
  check:
    description: This host's entry in the checks of etcd_plan.
    required: true
    type: str
short_description: Connect to every running member with this host's own files
"""

EXAMPLES = r"""
- name: Connect with the files as they are now
  clustercerts.kubespray.etcd_check:
    check: "{{ plan.checks[inventory_hostname] }}"
  when: inventory_hostname in plan.checks
"""

RETURN = r"""
connected:
  description: How many connections worked.
  returned: always
  type: int
"""
