---
- name: Look at the certificates and the running etcd
  certs_survey:
    of: etcd
  register: etcd_certs_survey

- name: Decide
  ansible.builtin.import_tasks: decide.yml
