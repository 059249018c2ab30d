---
- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ certs_round.summary }}"
  run_once: true # noqa: run-once[task]
