---
# A declared client may be on any host of the inventory, so it is reached by delegation. The plan says what its silence means.
- name: Look at the declared clients # noqa: jinja[invalid]
  certs_survey:
    of: etcd
    client: "{{ item }}"
  delegate_to: "{{ item.host }}"
  loop: >-
    {{ etcd_certs_clients | selectattr('host', 'defined') | selectattr('host', 'in', within_limit) | list
       if etcd_certs_clients | default([]) else [] }}
  loop_control:
    label: "{{ item.name | default('') }}"
  vars:
    # The lookup cannot read a limit that is in a file.
    within_limit: >-
      {{ ansible_play_hosts_all if '@' in ansible_limit | default('') else query('inventory_hostnames', ansible_limit | default('all')) }}
  run_once: true # noqa: run-once[task]
  register: etcd_certs_client_surveys
