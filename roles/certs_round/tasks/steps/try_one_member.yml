---
# A certificate is live the moment it is written. If this member's peers turn it away, nobody else gets one.
- name: Install and try the certificates of one member first
  certs_apply:
    work: "{{ certs_round.work[certs_round.first] }}"
  delegate_to: "{{ certs_round.first }}"
  when: certs_round.first in ansible_play_batch
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true
