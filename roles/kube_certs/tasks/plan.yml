---
- name: Look at the certificates and the processes that use them
  kube_survey:
  register: kube_certs_survey

- name: Decide
  ansible.builtin.import_tasks: decide.yml
