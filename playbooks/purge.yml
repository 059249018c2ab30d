---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

# A declared client of etcd may be on any host. The role connects to no other host outside the cluster.
- name: Remove clustercerts from the hosts
  hosts: all
  gather_facts: false
  strategy: linear
  tasks:
    - name: Delete what is ours
      ansible.builtin.import_role:
        name: certs_purge
        rolespec_validate: false

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
