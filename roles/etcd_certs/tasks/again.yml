---
- name: Count the round
  ansible.builtin.set_fact:
    etcd_certs_rounds: "{{ etcd_certs_rounds + [etcd_certs_plan.phase] }}"
  run_once: true # noqa: run-once[task]

- name: Look again, and decide
  ansible.builtin.include_tasks: main.yml

- name: Forget the rounds, for a later use of the role
  ansible.builtin.set_fact:
    etcd_certs_rounds: []
  run_once: true # noqa: run-once[task]
