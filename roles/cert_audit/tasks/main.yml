---
# The playbook imports this file directly, since Ansible's check of main's arguments costs a task on every host.
- name: Look, judge and report
  ansible.builtin.import_tasks: audit.yml
