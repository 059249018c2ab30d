---
- name: Fail for what could not be repaired
  ansible.builtin.fail:
    msg: "{{ kube_certs_plan.undone }}"
  run_once: true # noqa: run-once[task]
