---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Replace the key for encryption at rest
  hosts: "{{ 'kube_control_plane' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role:
        name: kube_certs
        rolespec_validate: false
      vars:
        kube_certs_goal: encrypt

- name: Say what the old key still opens
  hosts: kube_control_plane:~^etcd$
  gather_facts: false
  strategy: linear
  tasks:
    - name: Look for snapshots
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: old_snapshots.yml
        rolespec_validate: false

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
