---
# A loop over an include stops at a failure. A throttled task would go on to the next host.
- name: Restart the control planes' programs, one at a time
  ansible.builtin.include_tasks: "{{ role_path }}/../certs_round/tasks/restart.yml"
  vars:
    certs_round_label: "{{ certs_round_restart.component }} on {{ certs_round_restart.host }}"
    certs_round_wave: 0
  loop: "{{ certs_round.turns | rejectattr('host', 'in', ansible_play_hosts_all | difference(ansible_play_batch)) | list }}"
  loop_control:
    loop_var: certs_round_restart
    label: "{{ certs_round_label }}"
  run_once: true # noqa: run-once[task]
