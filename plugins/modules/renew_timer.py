# Generated from the Go structs by `make generate`. The module itself is in the binary.

DOCUMENTATION = r"""
attributes:
  check_mode:
    description: Predicts its changes and makes none.
    support: full
  diff_mode:
    description: Lists the files that are written or removed.
    support: full
author: The clustercerts authors
description:
  - The work of the renew_timer role. It stores this program and the host's variables, writes the units, and runs the service once.
  - Check mode predicts that run. It fails if that run does, and refuses to install the timer beside Kubespray's auto_renew_certificates.
  - With renew_timer_state set to absent, and on a host that is neither a member nor a control plane, it removes all of that.
module: renew_timer
options:
  control_planes:
    description: From kube_survey, for every control plane. The timer needs their addresses.
    elements: str
    type: list
  inventory:
    description: The host's variables. The action plugin sets this.
    type: dict
short_description: Install or remove the systemd timer with which a host renews its own certificates
"""

EXAMPLES = r"""
- name: Install the timer
  clustercerts.kubespray.renew_timer:
    control_planes: "{{ groups.kube_control_plane | map('extract', hostvars, ['looked', 'survey']) }}"
"""

RETURN = r"""
schedule:
  description: When it runs on this host, besides at boot.
  returned: when there is one
  type: str
state:
  description: present or absent.
  returned: always
  type: str
values_changed:
  description: Each of the timer's settings that changes, with its old and new value.
  elements: str
  returned: when there is one
  type: list
"""
