---
- name: Audit every certificate of the cluster
  # Ansible only warns about an inventory that it cannot read, and cron would take that for a pass.
  hosts: >-
    {{ 'etcd:~^(kube[-_](control_plane|master|node)|calico[-_]rr|k8s[-_]cluster)$' if groups.all
       else undef(hint='the inventory has no hosts, so nothing was audited') }}
  gather_facts: false
  tasks:
    - name: Look, judge and report
      ansible.builtin.import_role:
        name: cert_audit
        tasks_from: audit.yml
