---
- name: Connect with the files as they are now
  kube_check:
    check: "{{ kube_certs_host.check }}"
  when: "'check' in kube_certs_host"
