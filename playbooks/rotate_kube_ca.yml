---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Replace Kubernetes' CAs, the service account key and every key under them
  hosts: "{{ 'k8s_cluster' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  strategy: linear
  tags: kube-certs
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role:
        name: kube_certs
        rolespec_validate: false
      vars:
        kube_certs_goal: rotate

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
