---
# For renew.yml, whose plan for etcd then needs this role's variables too.
- name: Look at the certificates and the processes that use them
  certs_survey:
    of: both
  register: etcd_certs_survey # noqa: var-naming[no-role-prefix]
