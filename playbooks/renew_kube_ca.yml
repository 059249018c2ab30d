---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Give Kubernetes' CAs new dates under the same keys
  hosts: "{{ 'k8s_cluster' if groups.kube_control_plane | default([]) else undef(hint=no_control_plane) }}"
  gather_facts: false
  strategy: linear
  tags: kube-certs
  vars:
    no_control_plane: "the group kube_control_plane has no hosts. hint: check its spelling in the inventory"
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: rounds.yml
        rolespec_validate: false
      vars:
        kube_certs_goal: renew
