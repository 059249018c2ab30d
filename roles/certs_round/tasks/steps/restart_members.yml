---
- name: Restart the members that have drifted
  ansible.builtin.import_role:
    name: etcd_restart
    rolespec_validate: false
  vars:
    etcd_restart_members: "{{ certs_round.members }}"
  any_errors_fatal: true
