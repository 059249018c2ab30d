---
- name: Try the controller's kubeconfigs, and write them
  certs_apply:
    name: "{{ certs_round.controller.name }}"
    work: "{{ certs_round.controller.work }}"
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
