---
- name: Install the certificates
  etcd_cert:
    order: "{{ etcd_certs_plan.orders[inventory_hostname] }}"
    delivery: "{{ etcd_certs_signed.deliveries[inventory_hostname] }}"
  # A test such as `is defined` would make each host's fork load all of Ansible's test plugins.
  when: "'request' in etcd_certs_request and inventory_hostname != etcd_certs_plan.first"
