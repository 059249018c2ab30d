---
- name: Give the cluster time
  ansible.builtin.pause:
    seconds: "{{ certs_round.wait }}"
