---
- name: Create the hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Lay out three members and two clients
      ansible.builtin.import_tasks: ../common/tasks/lab.yml
      vars:
        lab_action: loopback
