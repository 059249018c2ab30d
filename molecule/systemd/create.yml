---
- name: Create the hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Boot three members, a control plane and a worker
      ansible.builtin.import_tasks: ../common/tasks/lab.yml
      vars:
        lab_action: up
        lab_hosts: [e1, e2, e3, cp, w1]

    - name: Install etcd
      ansible.builtin.import_tasks: ../common/tasks/lab.yml
      vars:
        lab_action: etcd
