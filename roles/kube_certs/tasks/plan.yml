---
- name: Look at the certificates and the processes that use them
  kube_survey:
  register: kube_certs_survey

- name: Look at the control planes outside the limit
  kube_survey:
  delegate_to: "{{ item }}"
  loop: "{{ kube_certs_control_planes | reject('in', ansible_play_hosts_all) | list }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_others

- name: Decide what to renew and what to restart
  kube_plan:
    surveys: "{{ ansible_play_hosts_all | map('extract', hostvars, ['kube_certs_survey', 'survey']) | select('defined') }}"
    others: "{{ kube_certs_others.results | map(attribute='survey') }}"
    before_upgrade: "{{ ansible_play_hosts | map('extract', hostvars, ['kube_certs_before_upgrade', 'serials']) | select('defined') }}"
    partial: true
  delegate_to: "{{ (kube_certs_answered + [inventory_hostname]) | first }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_plan
