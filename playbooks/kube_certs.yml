---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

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
