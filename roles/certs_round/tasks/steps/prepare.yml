---
- name: Repair files, and make keys and requests
  certs_apply:
    work: "{{ certs_round.work[inventory_hostname] }}"
  when: inventory_hostname in certs_round.work
  register: certs_round_prepared
