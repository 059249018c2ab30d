---
- name: Make the keys of the controller's kubeconfigs
  kube_request:
    work: "{{ kube_certs_plan.controller.work }}"
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
  register: kube_certs_controller_request
