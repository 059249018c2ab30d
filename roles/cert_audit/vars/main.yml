---
cert_audit_dir: "{{ cert_audit_output_dir | expanduser | realpath }}"
cert_audit_playbooks: >-
  ansible-playbook -b -i {{ ansible_inventory_sources | map('quote') | join(' -i ') }}
  {{ (role_path ~ '/../../playbooks') | realpath | quote }}/

cert_audit_trusted: "{{ (groups.get('etcd', []) + groups.get('kube_control_plane', []) + groups.get('kube-master', [])) | unique | list }}"
# What an earlier play registered may be about hosts that are in this one.
cert_audit_outside: "{{ cert_audit_others.results | default([]) | rejectattr('item', 'in', ansible_play_hosts_all) | list }}"
cert_audit_trusted_in_play: "{{ cert_audit_trusted | select('in', ansible_play_hosts_all) | list }}"
cert_audit_trusted_results: >-
  {{ cert_audit_trusted_in_play | map('extract', hostvars, 'cert_audit_survey') | map('default', {}) | list + cert_audit_outside }}
cert_audit_trusted_names: "{{ cert_audit_trusted_in_play + cert_audit_outside | map(attribute='item') | list }}"
cert_audit_trusted_surveys: "{{ cert_audit_trusted_names | zip(cert_audit_trusted_results | map(attribute='survey', default='none')) | map('list') | list }}"

# Each worker gets a share of what a module accepts, so that none can crowd the others out.
cert_audit_workers: "{{ ansible_play_hosts_all | reject('in', cert_audit_trusted) | list }}"
cert_audit_worker_results: "{{ cert_audit_workers | map('extract', hostvars, 'cert_audit_survey') | map('default', {}) | list }}"
cert_audit_worker_surveys: >-
  {{ cert_audit_workers | zip(cert_audit_worker_results | map(attribute='survey', default='none')
     | map('truncate', 48000000 // ansible_play_hosts_all | length, true)) | map('list') | list }}

# The controller comes last, because it may be a Mac, for which there is no binary.
cert_audit_judge: >-
  {{ (cert_audit_trusted_names | zip(cert_audit_trusted_results) | selectattr('1.answered', 'true') | map('first') | list
      or cert_audit_workers | zip(cert_audit_worker_results) | selectattr('1.answered', 'true') | map('first') | list
      or ['localhost']) | first }}
