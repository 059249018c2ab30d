---
- name: Connect with the files as they are now
  etcd_check:
    check: "{{ etcd_certs_plan.checks[inventory_hostname] }}"
  when: inventory_hostname in etcd_certs_plan.checks
