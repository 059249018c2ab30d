---
kube_certs_control_planes: "{{ groups.get('kube_control_plane', []) + groups.get('kube-master', []) }}"
# An upgrade takes its hosts in batches. Those of the other batches are as if outside the limit.
kube_certs_hosts: "{{ ansible_play_hosts_all | reject('in', ansible_play_hosts | difference(ansible_play_batch)) | list }}"
# A control plane that failed in an earlier step has no survey, and still counts.
kube_certs_seen: >-
  {{ kube_certs_control_planes | select('in', kube_certs_hosts) | map('extract', hostvars)
     | selectattr(kube_certs_surveyed | join('.'), 'defined') | map(attribute='inventory_hostname') | list }}
# What an earlier play registered may be about hosts that are in this one.
kube_certs_outside: "{{ kube_certs_others.results | default([]) | rejectattr('item', 'in', ansible_play_batch) | list }}"
# Only a control plane can be trusted with the plan. If none answers, another host says so.
kube_certs_planner: >-
  {{ (kube_certs_control_planes | select('in', ansible_play_batch) | list
      or kube_certs_outside | selectattr('answered') | map(attribute='item') | list or [inventory_hostname]) | first }}
# Where among its variables each host has its survey.
kube_certs_surveyed: [kube_certs_survey, survey]
# For renew.yml, whose one task for both plans only asks whether anything is due. A missing survey counts as a yes.
kube_certs_plan_options:
  of: kube
  surveys: >-
    {{ ansible_play_hosts_all | reject('in', groups.etcd | default([]) | difference(groups.k8s_cluster))
       | map('extract', hostvars, kube_certs_surveyed) | map('mandatory') | list }}
  others: "{{ kube_certs_outside | map(attribute='survey') | list }}"
  has_sign_command: "{{ kube_certs_sign_command is truthy }}"
  has_sign_dir: "{{ kube_certs_sign_dir is truthy }}"
  signs: "{{ kube_certs_signs }}"
  ca_certs: "{{ kube_certs_ca_certs }}"
  first_control_plane: "{{ kube_certs_first }}"
  kubeconfigs: "{{ kube_certs_controller.survey | default('') }}"
kube_certs_ca_certs: "{{ kube_certs_ca_cert if kube_certs_ca_cert is mapping else {'ca': kube_certs_ca_cert} }}"
kube_certs_changes_cas: "{{ kube_certs_goal in ['renew', 'rotate'] }}"
kube_certs_first: "{{ kube_certs_control_planes | first | default(inventory_hostname) }}"
# For rotate_all.yml. The sample inventory keeps kubeadm's certificate key in this file.
kube_certs_key_file: "{{ credentials_dir | default(inventory_dir | default('/', true) ~ '/credentials') }}/kubeadm_certificate_key.creds"
kube_certs_key_in_file: "{{ lookup('file', kube_certs_key_file) if kube_certs_key_file is file else '' }}"
kube_certs_join_secrets: >-
  {{ [kubeadm_certificate_key | default(''), kubeadm_token | default(''), kube_certs_key_in_file]
     | select | map('lower') | map('hash', 'sha256') | list }}
