---
- name: Fail for the declared clients that were not reached
  ansible.builtin.fail:
    msg: "{{ etcd_certs_plan.undone }}"
  run_once: true # noqa: run-once[task]
