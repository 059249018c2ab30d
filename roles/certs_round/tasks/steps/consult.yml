---
- name: Look beyond the hosts of this play again
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/consult.yml"
