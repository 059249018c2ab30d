---
- name: Repair files, and make keys and requests
  etcd_cert:
    order: "{{ etcd_certs_plan.orders[inventory_hostname] }}"
  when: inventory_hostname in etcd_certs_plan.orders
  register: etcd_certs_request
