---
- name: Install the certificates
  certs_apply:
    work: "{{ certs_round.work[inventory_hostname] }}"
  # A test such as `is defined` would make each host's fork load all of Ansible's test plugins.
  when: "'asked' in certs_round_prepared and inventory_hostname != certs_round.first"
