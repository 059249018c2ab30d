---
- name: Sign the requests, and pass CAs' keys on to the hosts that lack them
  certs_sign:
    batch: "{{ certs_round.batches[item] }}"
  delegate_to: "{{ item }}"
  loop: "{{ certs_round.batches | list }}"
  run_once: true # noqa: run-once[task]
