---
- name: One empty task on every host
  hosts: all
  gather_facts: false
  tasks:
    - name: Do nothing over the connection
      ansible.builtin.raw: "true"
      changed_when: false
