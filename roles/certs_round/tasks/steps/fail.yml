---
- name: Fail for what is left undone
  ansible.builtin.fail:
    msg: "{{ certs_round.undone }}"
  when: not etcd_certs_fails_at_the_summary | default(false)
  run_once: true # noqa: run-once[task]
