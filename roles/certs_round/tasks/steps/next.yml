---
# Each round is planned from what the hosts show, so a job that was killed resumes where it stands.
- name: Look again, and decide
  ansible.builtin.import_tasks: "{{ role_path }}/tasks/look.yml"

- name: Go on
  ansible.builtin.import_tasks: ../main.yml
