---
- name: Look beyond the hosts of this play
  ansible.builtin.import_tasks: consult.yml

- name: Look at every host, and decide
  ansible.builtin.import_tasks: look.yml
