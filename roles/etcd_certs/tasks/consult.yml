---
- name: Look at the members outside this play
  certs_survey:
    of: etcd
  delegate_to: "{{ item }}"
  loop: "{{ groups.etcd | default([]) | reject('in', ansible_play_hosts_all) | list }}"
  run_once: true # noqa: run-once[task]
  register: etcd_certs_others

- name: Look at the declared clients
  ansible.builtin.import_tasks: clients.yml
