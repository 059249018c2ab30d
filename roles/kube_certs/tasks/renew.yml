---
- name: Make signing requests
  kube_request:
    work: "{{ kube_certs_host.work }}"
  when: kube_certs_host.issues and not ansible_check_mode
  register: kube_certs_request

- name: Sign them
  kube_sign:
    orders: "{{ item.orders }}"
    requests: "{{ dict(ansible_play_hosts | zip(kube_certs_requests)) }}"
  vars:
    kube_certs_requests: "{{ ansible_play_hosts | map('extract', hostvars, 'kube_certs_request') | map(attribute='requests', default='') }}"
  delegate_to: "{{ item.signer }}"
  loop: "{{ [] if ansible_check_mode else kube_certs_plan.batches }}"
  loop_control:
    label: "{{ item.signer }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_signed

- name: Install certificates and repair kubeconfigs
  kube_cert:
    work: "{{ kube_certs_host.work }}"
    certificates: "{{ kube_certs_batches | selectattr('host', '==', inventory_hostname) | map(attribute='certificates') }}"
    sealed: "{{ kube_certs_batches | selectattr('host', '==', inventory_hostname) | map(attribute='sealed') }}"
  vars:
    kube_certs_batches: "{{ kube_certs_signed.results | map(attribute='signed') | flatten }}"
  when: kube_certs_host.work is defined
