---
- name: Connect with the files as they are now
  certs_check:
    check: "{{ certs_round.checks[inventory_hostname] }}"
  when: inventory_hostname in certs_round.checks
