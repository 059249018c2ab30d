---
- name: Connect as the declared clients
  etcd_check:
    check: "{{ item.check }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ etcd_certs_plan.clients | selectattr('check', 'defined') | list }}"
  loop_control:
    label: "{{ item.id }}"
  run_once: true # noqa: run-once[task]
