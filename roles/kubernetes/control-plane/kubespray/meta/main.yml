---
# Kubespray's role, as a dependency: its handlers then load before ours.
dependencies:
  - role: ../../roles/kubernetes/control-plane # noqa: role-name[path]
