---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Have the members and control planes renew their own certificates
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tasks:
    - name: Install or remove the timer
      ansible.builtin.import_role:
        name: renew_timer
        rolespec_validate: false

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
