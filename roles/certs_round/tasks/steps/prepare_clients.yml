---
- name: Make the declared clients' keys and requests
  certs_apply:
    name: "{{ item.name }}"
    work: "{{ item.work }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ certs_round.clients | selectattr('asks') | list }}"
  loop_control:
    label: "{{ item.name }}"
  run_once: true # noqa: run-once[task]
