---
- name: Sign the requests, and pass the CA's key on to members that lack it
  etcd_sign:
    cert_dir: "{{ etcd_certs_plan.signer_dir }}"
    batch: "{{ etcd_certs_plan.batch }}"
    requests: "{{ etcd_certs_requests }}"
  delegate_to: "{{ etcd_certs_plan.signer }}"
  run_once: true # noqa: run-once[task]
  register: etcd_certs_signed
