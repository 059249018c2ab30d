---
- name: Ask the outside signer
  etcd_sign:
    batch: "{{ etcd_certs_plan.outside_batch }}"
    requests: "{{ etcd_certs_requests }}"
    sign_command: "{{ etcd_certs_sign_command }}"
    sign_dir: "{{ etcd_certs_sign_dir | expanduser | realpath if etcd_certs_sign_dir else '' }}"
    sign_timeout: "{{ etcd_certs_sign_timeout | default('') }}"
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
  register: etcd_certs_signed
