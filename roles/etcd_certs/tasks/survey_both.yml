---
- name: Look at the certificates and the processes that use them
  renew_survey:
  register: etcd_certs_survey
