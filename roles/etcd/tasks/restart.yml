---
- name: Compare the running etcd with its settings and its binary
  certs_survey:
    of: drift
    asked: "{{ etcd_restarts_asked | default([]) }}"
  register: etcd_pending_restarts

- name: Roll the members that differ
  ansible.builtin.include_role:
    name: etcd_restart
    rolespec_validate: false
  vars:
    etcd_restart_members: "{{ etcd_turns }}"
  when: etcd_turns | length > 0

- name: Forget what Kubespray asked for
  ansible.builtin.set_fact:
    etcd_restarts_asked: []
