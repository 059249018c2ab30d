---
# The playbook imports these files directly, since Ansible's check of main's arguments costs a task on every host.
- name: Look beyond the hosts of this play
  ansible.builtin.import_tasks: consult.yml

- name: Look, judge and report
  ansible.builtin.import_tasks: audit.yml
