---
- name: Look at the members outside this play
  etcd_survey:
  delegate_to: "{{ item }}"
  loop: "{{ groups.etcd | default([]) | reject('in', ansible_play_hosts_all) | list }}"
  run_once: true # noqa: run-once[task]
  register: etcd_certs_others
  # Unlike a condition, this leaves the task out with no fork and no output.
  tags: ["{{ [] if groups.etcd | default([]) | difference(ansible_play_hosts_all) else ['never'] }}"]

- name: Look at the declared clients
  ansible.builtin.import_tasks: clients.yml

- name: Find the CA and decide what is wrong
  etcd_plan:
    goal: "{{ etcd_certs_goal }}"
    host: "{{ etcd_certs_planner }}"
    groups: "{{ groups }}"
    in_play: "{{ ansible_play_batch }}"
    surveys:
      - "{{ ansible_play_hosts_all | map('extract', hostvars, 'etcd_certs_survey') | map(attribute='survey', default='') | list }}"
      - "{{ etcd_certs_outside | map(attribute='survey') | list }}"
    previous: "{{ etcd_certs_plan.phases | default([]) }}"
    rounds: "{{ etcd_certs_plan.rounds | default(0) }}"
    ca_cert: "{{ etcd_certs_ca_cert }}"
    ca_key: "{{ etcd_certs_ca_key }}"
    ca_passphrase: "{{ etcd_certs_ca_passphrase }}"
    has_sign_command: "{{ etcd_certs_sign_command is truthy }}"
    has_sign_dir: "{{ etcd_certs_sign_dir is truthy }}"
    signed_ca: "{{ etcd_certs_signed.ca | default('') }}"
    clients: "{{ etcd_certs_clients }}"
    client_surveys: "{{ etcd_certs_client_surveys.results | default([]) | map(attribute='survey') | list }}"
    rotate_from: "{{ etcd_certs_rotate_from | default(omit) }}"
    part: "{{ certs_job_part | default(omit) }}"
    record: "{{ certs_job_record | default(omit) }}"
    rotate_until: "{{ etcd_certs_rotate_until }}"
  delegate_to: "{{ etcd_certs_planner }}"
  run_once: true # noqa: run-once[task]
  register: etcd_certs_plan
