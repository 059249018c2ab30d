---
- name: Try the controller's kubeconfigs, and write them
  kube_cert:
    work: "{{ kube_certs_plan.controller.work }}"
    deliveries: "{{ kube_certs_deliveries | selectattr('host', '==', '(controller)') | map(attribute='delivery') }}"
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
