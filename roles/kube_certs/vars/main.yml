---
kube_certs_control_planes: "{{ groups.get('kube_control_plane', []) + groups.get('kube-master', []) }}"
kube_certs_outsiders: "{{ hostvars[ansible_play_batch[0]].kube_certs_others.results }}"
# The control planes that can be trusted with the plan.
kube_certs_answered: >-
  {{ ansible_play_batch | select('in', kube_certs_control_planes) | list
     + kube_certs_outsiders | selectattr('answered') | map(attribute='item') | list }}
kube_certs_host: "{{ kube_certs_plan.hosts[inventory_hostname] }}"
