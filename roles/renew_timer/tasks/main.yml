---
- name: Find the API servers' addresses
  certs_survey:
    of: kube
    sets_timer: true
  delegate_to: "{{ item }}"
  loop: "{{ (groups.get('kube_control_plane', []) + groups.get('kube-master', [])) | unique }}"
  run_once: true # noqa: run-once[task]
  register: renew_timer_control_planes

- name: Install or remove the renewal timer
  renew_timer:
    control_planes: "{{ renew_timer_control_planes.results | default([]) | map(attribute='survey') }}"
  register: renew_timer_result

- name: Show the settings that change
  ansible.builtin.debug:
    msg: "{{ renew_timer_result.values_changed }}"
  when: renew_timer_result.values_changed is defined

- name: Say where the timer is
  ansible.builtin.debug:
    msg: >-
      {{ 'the timer ' ~ ('would be' if ansible_check_mode else 'is') ~ ' on '
         ~ (ansible_play_hosts | zip(states) | selectattr('1', '==', 'present') | map('first') | join(', ') or 'no host of this run') }}
  vars:
    # A value that held a host's variables whole would make Ansible evaluate each of them.
    states: "{{ ansible_play_hosts | map('extract', hostvars, ['renew_timer_result', 'state']) }}"
  run_once: true # noqa: run-once[task]
