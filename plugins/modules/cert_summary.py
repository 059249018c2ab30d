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
  - The action plugin fills in every option, prints the lines and writes certs_result_file.
  - It runs on the controller if there is a binary for that, and otherwise on the task's host.
module: cert_summary
options:
  certs_fail_if_pending:
    default: false
    description: In check mode, fail if a real run would change anything.
    type: bool
  cut_short:
    default: false
    description: Whether the playbook ended before its summary.
    type: bool
  journal:
    description: The tasks so far.
    type: str
  lost:
    description: The hosts that have dropped out of the play.
    elements: str
    type: list
short_description: Say in a few lines what the clustercerts tasks of this run did
"""

EXAMPLES = r"""
- name: Summary
  clustercerts.kubespray.cert_summary:
  run_once: true
"""

RETURN = r"""
file:
  description: The text of the result file. The action plugin takes it out.
  returned: when there is one
  type: str
lines:
  description: The closing lines.
  elements: str
  returned: always
  type: list
status:
  description: One of unchanged, changed, pending, unfinished, waiting and failed.
  returned: always
  type: str
"""
