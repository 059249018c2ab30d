---
- name: Ask the outside signer
  kube_sign:
    orders: "{{ kube_certs_plan.outside_orders }}"
    requests: "{{ kube_certs_requests }}"
    sign_command: "{{ kube_certs_sign_command }}"
    sign_dir: "{{ kube_certs_sign_dir | expanduser | realpath if kube_certs_sign_dir else '' }}"
    sign_timeout: "{{ kube_certs_sign_timeout }}"
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
  register: kube_certs_signed_outside
