---
- name: Sign them
  kube_sign:
    orders: "{{ item.orders }}"
    requests: "{{ kube_certs_requests }}"
  delegate_to: "{{ item.signer }}"
  loop: "{{ kube_certs_plan.batches }}"
  loop_control:
    label: "{{ item.signer }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_signed
