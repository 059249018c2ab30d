---
# Kubespray's role, as a dependency: its handlers then load before ours, and these parameters outrank the facts that it sets.
dependencies:
  - role: ../../roles/etcd # noqa: role-name[path]
    cert_management: none
    # With a version here it would stop all members at once on the way to 3.6. tasks/upgrade.yml does that step.
    etcd_current_version: ""
