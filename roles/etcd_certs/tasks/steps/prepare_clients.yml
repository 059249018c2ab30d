---
- name: Make the declared clients' keys and requests
  etcd_cert:
    order: "{{ item.order }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ etcd_certs_plan.clients | selectattr('asks') | list }}"
  loop_control:
    label: "{{ item.id }}"
  run_once: true # noqa: run-once[task]
  register: etcd_certs_client_requests
