---
# Ansible only warns about an inventory that it cannot read, and cron would take that for a pass.
- name: Check the inventory
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Refuse to audit nothing
      ansible.builtin.fail:
        msg: "the inventory has no hosts, so nothing was audited. hint: check -i, and the warnings above"
      when: groups.all | length == 0

- name: Audit every certificate of the cluster
  # One expression covers the old group names too, with no warning about those that are absent.
  hosts: etcd:~^(kube[-_](control_plane|master|node)|calico[-_]rr|k8s[-_]cluster)$
  gather_facts: false
  tasks:
    - name: Look, judge and report
      ansible.builtin.import_role:
        name: cert_audit
        tasks_from: audit.yml
