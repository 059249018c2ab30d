---
- name: Make signing requests
  kube_request:
    work: "{{ kube_certs_host.work }}"
  when: kube_certs_host.issues
  register: kube_certs_request
