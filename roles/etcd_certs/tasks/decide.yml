---
- name: Find the CA and decide what is wrong
  certs_plan:
    of: etcd
    goal: "{{ etcd_certs_goal }}"
    host: "{{ etcd_certs_planner }}"
    groups: "{{ groups }}"
    in_play: "{{ ansible_play_batch }}"
    surveys:
      - "{{ ansible_play_hosts_all | map('extract', hostvars, 'etcd_certs_survey') | map(attribute='survey', default='') | list }}"
      - "{{ etcd_certs_outside | map(attribute='survey') | list }}"
    previous: "{{ certs_round.previous | default([]) }}"
    rounds: "{{ certs_round.rounds | default(0) }}"
    ca_cert: "{{ etcd_certs_ca_cert }}"
    ca_key: "{{ etcd_certs_ca_key }}"
    ca_passphrase: "{{ etcd_certs_ca_passphrase }}"
    has_sign_command: "{{ etcd_certs_sign_command is truthy }}"
    has_sign_dir: "{{ etcd_certs_sign_dir is truthy }}"
    signed_ca: "{{ certs_round_signed.ca | default('') }}"
    clients: "{{ etcd_certs_clients }}"
    client_surveys: "{{ etcd_certs_client_surveys.results | default([]) | map(attribute='survey') | list }}"
    rotate_from: "{{ etcd_certs_rotate_from | default(omit) }}"
    part: "{{ certs_job_part | default(omit) }}"
    record: "{{ certs_job_record | default(omit) }}"
    rotate_until: "{{ etcd_certs_rotate_until }}"
  delegate_to: "{{ etcd_certs_planner }}"
  run_once: true # noqa: run-once[task]
  register: certs_round # noqa: var-naming[no-role-prefix]
