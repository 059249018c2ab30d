---
- name: Destroy the hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Remove the lab
      ansible.builtin.import_tasks: tasks/lab.yml
      vars:
        lab_action: down
