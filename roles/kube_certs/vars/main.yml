---
kube_certs_control_planes: "{{ groups.get('kube_control_plane', []) + groups.get('kube-master', []) }}"
# The control planes that can be trusted with the plan.
kube_certs_answered: >-
  {{ ansible_play_batch | select('in', kube_certs_control_planes) | list
     + kube_certs_others.results | selectattr('answered') | map(attribute='item') | list }}
kube_certs_host: "{{ kube_certs_plan.hosts[inventory_hostname] }}"
