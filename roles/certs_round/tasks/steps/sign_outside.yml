---
- name: Ask the outside signer
  certs_sign:
    batch: "{{ certs_round.outside }}"
    sign_command: "{{ lookup('vars', certs_round.of ~ '_certs_sign_command') }}"
    sign_dir: "{{ query('vars', certs_round.of ~ '_certs_sign_dir') | select | map('expanduser') | map('realpath') | join }}"
    sign_timeout: "{{ lookup('vars', certs_round.of ~ '_certs_sign_timeout', default='') }}"
  delegate_to: localhost
  become: false
  # The inventory's own values would reach localhost through the group all.
  vars:
    ansible_become: false
    ansible_connection: local
  run_once: true # noqa: run-once[task]
  register: certs_round_signed
