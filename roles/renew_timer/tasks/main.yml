---
- name: Find the API servers' addresses
  kube_survey:
  delegate_to: "{{ item }}"
  loop: "{{ (groups.get('kube_control_plane', []) + groups.get('kube-master', [])) | unique }}"
  run_once: true # noqa: run-once[task]
  ignore_unreachable: true
  failed_when: false
  register: renew_timer_control_planes

- name: Install or remove the renewal timer
  renew_timer:
    control_planes: "{{ renew_timer_control_planes.results | default([]) | map(attribute='survey') }}"
  register: renew_timer_result

- name: Say where the timer is
  ansible.builtin.debug:
    msg: >-
      {{ 'the timer ' ~ ('would be' if ansible_check_mode else 'is') ~ ' on '
         ~ (renew_timer_hosts | map(attribute='inventory_hostname') | join(', ') or 'no host of this run') }}
  vars:
    renew_timer_hosts: "{{ ansible_play_hosts | map('extract', hostvars) | selectattr('renew_timer_result.state', '==', 'present') }}"
  run_once: true # noqa: run-once[task]
