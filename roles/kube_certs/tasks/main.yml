---
- name: Look at every host, and decide
  ansible.builtin.import_tasks: plan.yml

- name: Carry the plan out
  ansible.builtin.import_tasks: apply.yml
