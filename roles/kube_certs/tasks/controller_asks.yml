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
    - name: Make the keys of the controller's kubeconfigs
      kube_request:
        work: "{{ kube_certs_plan.controller.work }}"
      when: "'controller' in kube_certs_plan"
      register: kube_certs_controller_request

    - name: Ask the outside signer
      kube_sign:
        orders: "{{ kube_certs_plan.outside_orders }}"
        requests: "{{ kube_certs_requests }}"
        sign_command: "{{ kube_certs_sign_command }}"
        sign_dir: "{{ kube_certs_sign_dir | expanduser | realpath if kube_certs_sign_dir else '' }}"
        sign_timeout: "{{ kube_certs_sign_timeout | default('') }}"
      when: "'outside_orders' in kube_certs_plan"
      register: kube_certs_signed_outside
