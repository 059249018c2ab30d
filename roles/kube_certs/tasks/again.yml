---
- name: Give the cluster time
  ansible.builtin.pause:
    seconds: "{{ kube_certs_plan.wait }}"
  when: kube_certs_plan.wait > 0

- name: Count the round
  ansible.builtin.set_fact:
    kube_certs_rounds: "{{ kube_certs_rounds + [kube_certs_plan.step] }}"
  run_once: true # noqa: run-once[task]

- name: Look again, and decide
  ansible.builtin.include_tasks: rounds.yml

- name: Forget the rounds, for a later use of the role
  ansible.builtin.set_fact:
    kube_certs_rounds: []
  run_once: true # noqa: run-once[task]
