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
  - A step of the role that wraps Kubespray's. It changes nothing.
  - 'Only the step from 3.5 to 3.6 needs anything: 3.5.26 or later, and one start with settings that clear the v2 log.'
module: etcd_upgrade_check
options:
  events:
    default: false
    description: Whether Kubespray runs etcd-events too. etcd_extra_vars may have turned v2 on there.
    type: bool
  inventory:
    description: The host's variables. The action plugin sets this.
    type: dict
  version:
    description: The version to go to.
    required: true
    type: str
short_description: Check that a member can go to another version of etcd, and say how it must be prepared
"""

EXAMPLES = r"""
- name: Check the member
  clustercerts.kubespray.etcd_upgrade_check:
    version: 3.6.10
  register: upgrade
"""

RETURN = r"""
services:
  description: Those of etcd and etcd-events that must be started once before the upgrade.
  elements: str
  returned: always
  type: list
settings:
  description: The variables to start them with.
  returned: always
  type: dict
"""
