---
- name: On the controller
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
  block:
    - name: Write the controller's kubeconfigs
      kube_cert:
        work: "{{ kube_certs_plan.controller.work }}"
        certificates: "{{ kube_certs_deliveries | selectattr('host', '==', '(controller)') | map(attribute='certificates') }}"

    - name: Connect with them
      kube_check:
        check: "{{ kube_certs_plan.controller.check }}"
      when: "'check' in kube_certs_plan.controller"
