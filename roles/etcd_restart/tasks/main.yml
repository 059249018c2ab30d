---
- name: Start a roll
  ansible.builtin.set_fact:
    etcd_restart_rolling: []
  run_once: true # noqa: run-once[task]

# A loop over an include stops at a failure. A throttled task would go on to the next member.
- name: Take the members in turn
  ansible.builtin.include_tasks: member.yml
  loop: "{{ etcd_restart_members }}"
  loop_control:
    loop_var: etcd_restart_member
    label: "{{ etcd_restart_member.host }}"
  run_once: true # noqa: run-once[task]
