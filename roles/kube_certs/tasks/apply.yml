---
- name: Work in rounds until nothing is left
  ansible.builtin.import_tasks: ../../certs_round/tasks/main.yml
