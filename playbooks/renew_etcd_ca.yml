---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Renew etcd's CA under the same key
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tags: [etcd, etcd-secrets]
  tasks:
    - name: Go through every phase
      ansible.builtin.import_role:
        name: etcd_certs
        rolespec_validate: false
      vars:
        etcd_certs_goal: renew

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
