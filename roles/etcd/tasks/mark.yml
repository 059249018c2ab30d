---
- name: See that the mark goes however the run ends
  ansible.builtin.meta: end_batch
  when: kubespray_is_at_work | bool and lookup('lift_mark') == 'never'
  tags: always

# Also outside --limit: a timer that restarts an API server would break a worker's join as well.
- name: Tell the renewal timers whether Kubespray is at work
  mark_kubespray:
    at_work: "{{ kubespray_is_at_work | bool }}"
  delegate_to: "{{ item }}"
  loop: "{{ ['etcd', 'kube_control_plane'] | select('in', groups) | map('extract', groups) | flatten | unique }}"
  run_once: true # noqa: run-once[task]
  tags: always
