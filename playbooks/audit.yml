---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml
  vars:
    certs_consults_for: [cert_audit]

- name: Audit every certificate of the cluster
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tags: [etcd, etcd-secrets, kube-certs]
  tasks:
    - name: Look, judge and report
      ansible.builtin.import_role:
        name: cert_audit
        tasks_from: audit.yml
