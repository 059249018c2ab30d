---
# Kubespray's role, as a dependency: its handlers then load before ours.
dependencies:
  - role: ../../roles/kubernetes/preinstall # noqa: role-name[path]
