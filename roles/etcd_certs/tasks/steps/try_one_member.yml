---
# A certificate is live the moment it is written. If this member's peers turn it away, nobody else gets one.
- name: Install and try the certificates of one member first
  etcd_cert:
    order: "{{ etcd_certs_plan.orders[etcd_certs_plan.first] }}"
    delivery: "{{ etcd_certs_signed.deliveries[etcd_certs_plan.first] }}"
  delegate_to: "{{ etcd_certs_plan.first }}"
  when: etcd_certs_plan.first in ansible_play_batch
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true
