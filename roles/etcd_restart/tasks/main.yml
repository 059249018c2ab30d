---
# A loop over an include stops at a failure. A throttled task would go on to the next member.
- name: Take the members one at a time
  ansible.builtin.include_tasks: member.yml
  loop: "{{ etcd_restart_members }}"
  loop_control:
    loop_var: etcd_restart_member
    index_var: etcd_restart_index
    label: "{{ etcd_restart_member.host }}"
  run_once: true # noqa: run-once[task]
