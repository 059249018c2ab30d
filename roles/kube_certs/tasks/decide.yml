---
# vars/main.yml repeats the options that bear on the goal converge.
- name: Decide what to renew and what to restart
  certs_plan:
    of: kube
    surveys: "{{ kube_certs_hosts | map('extract', hostvars, kube_certs_surveyed) | select('defined') }}"
    others: "{{ kube_certs_outside | map(attribute='survey') }}"
    before_upgrade: "{{ ansible_play_hosts | map('extract', hostvars, ['kube_certs_before_upgrade', 'serials']) | select('defined') }}"
    goal: "{{ kube_certs_goal }}"
    previous: "{{ certs_round.previous | default([]) }}"
    absent: "{{ groups.k8s_cluster | default([]) | difference(ansible_play_batch) }}"
    rotate: "{{ kube_certs_rotate }}"
    rotate_from: "{{ kube_certs_rotate_from | default(omit) }}"
    rotate_until: "{{ kube_certs_rotate_until }}"
    part: "{{ certs_job_part | default(omit) }}"
    record: "{{ certs_job_record | default(omit) }}"
    join_secrets: "{{ certs_job_secrets | default(omit) }}"
    rotate_now: "{{ kube_certs_rotate_now }}"
    has_sign_command: "{{ kube_certs_sign_command is truthy }}"
    has_sign_dir: "{{ kube_certs_sign_dir is truthy }}"
    signs: "{{ kube_certs_signs }}"
    ca_certs: "{{ kube_certs_ca_certs }}"
    first_control_plane: "{{ kube_certs_first }}"
    kubeconfigs: "{{ kube_certs_controller.survey | default('') }}"
  delegate_to: "{{ kube_certs_planner }}"
  run_once: true # noqa: run-once[task]
  register: certs_round # noqa: var-naming[no-role-prefix]
