---
kube_certs_control_planes: "{{ groups.get('kube_control_plane', []) + groups.get('kube-master', []) }}"
# A control plane that failed in an earlier step has no survey, and still counts.
kube_certs_seen: >-
  {{ kube_certs_control_planes | select('in', ansible_play_hosts_all) | map('extract', hostvars)
     | selectattr(kube_certs_surveyed | join('.'), 'defined') | map(attribute='inventory_hostname') | list }}
# What an earlier play registered may be about hosts that are in this one.
kube_certs_outside: "{{ kube_certs_others.results | default([]) | rejectattr('item', 'in', ansible_play_hosts) | list }}"
# Only a control plane can be trusted with the plan. If none answers, another host says so.
kube_certs_planner: >-
  {{ (kube_certs_control_planes | select('in', ansible_play_batch) | list
      or kube_certs_outside | selectattr('answered') | map(attribute='item') | list or [inventory_hostname]) | first }}
# Where among its variables each host has its survey.
kube_certs_surveyed: [kube_certs_survey, survey]
kube_certs_host: "{{ kube_certs_plan.hosts[inventory_hostname] }}"
kube_certs_artifact: "{{ artifacts_dir | default(inventory_dir ~ '/artifacts') }}/admin.conf"
