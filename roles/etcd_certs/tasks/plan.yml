---
- name: Look at the certificates and the running etcd
  etcd_survey:
  register: etcd_certs_survey

- name: Decide
  ansible.builtin.import_tasks: decide.yml
