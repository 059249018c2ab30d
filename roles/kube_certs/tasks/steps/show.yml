---
- name: Show the plan
  ansible.builtin.debug:
    msg: "{{ kube_certs_plan.summary }}"
  run_once: true # noqa: run-once[task]
