---
- name: Connect as the declared clients
  certs_check:
    check: "{{ item.check }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ certs_round.clients | selectattr('check', 'defined') | list }}"
  loop_control:
    label: "{{ item.name }}"
  run_once: true # noqa: run-once[task]
