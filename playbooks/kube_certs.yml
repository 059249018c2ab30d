---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Check that there is a control plane
  hosts: "{{ 'all:!all' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  tags: kube-certs
  tasks:
    - name: Refuse to renew nothing
      ansible.builtin.fail:
        msg: "the group kube_control_plane has no hosts. hint: check its spelling in the inventory"
      run_once: true # noqa: run-once[task]

- name: Renew Kubernetes' certificates, and restart what still uses the old ones
  hosts: k8s_cluster
  gather_facts: false
  strategy: linear
  tags: kube-certs
  tasks:
    - name: Run clustercerts
      ansible.builtin.import_role:
        name: kube_certs
        rolespec_validate: false
