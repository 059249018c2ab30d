---
- name: Show the plan for the phase {{ etcd_certs_plan.phase }}
  ansible.builtin.debug:
    msg: "{{ etcd_certs_plan.summary }}"
  run_once: true # noqa: run-once[task]

- name: Repair files, and make keys and requests
  etcd_cert:
    order: "{{ etcd_certs_plan.orders[inventory_hostname] }}"
  when: inventory_hostname in etcd_certs_plan.orders
  register: etcd_certs_request

- name: Sign the requests, and seal the CA key for members that lack it
  etcd_sign:
    cert_dir: "{{ etcd_certs_plan.signer_dir }}"
    batch: "{{ etcd_certs_plan.batch }}"
    requests: "{{ dict(ansible_play_batch | zip(etcd_certs_requests)) }}"
  delegate_to: "{{ etcd_certs_plan.signer or inventory_hostname }}"
  when: etcd_certs_plan.batch is defined and not ansible_check_mode
  run_once: true # noqa: run-once[task]
  register: etcd_certs_signed

# A certificate is live the moment it is written. If this member's peers turn it away, nobody else gets one.
- name: Install and try the certificates of one member first
  etcd_cert:
    order: "{{ etcd_certs_plan.orders[etcd_certs_plan.first] }}"
    delivery: "{{ etcd_certs_signed.deliveries[etcd_certs_plan.first] }}"
  delegate_to: "{{ etcd_certs_plan.first or inventory_hostname }}"
  when: etcd_certs_plan.first in ansible_play_batch and not ansible_check_mode
  run_once: true # noqa: run-once[task]
  any_errors_fatal: true

- name: Install the certificates
  etcd_cert:
    order: "{{ etcd_certs_plan.orders[inventory_hostname] }}"
    delivery: "{{ etcd_certs_signed.deliveries[inventory_hostname] }}"
  # A test such as `is defined` would make each host's fork load all of Ansible's test plugins.
  when: "'request' in etcd_certs_request and inventory_hostname != etcd_certs_plan.first"

- name: Restart what has to load the files
  ansible.builtin.include_tasks: restart.yml
  when: (etcd_certs_plan.restarts + etcd_certs_plan.revivals + etcd_certs_plan.api_servers) | length > 0
  run_once: true # noqa: run-once[task]

- name: Connect with the files as they are now
  etcd_check:
    check: "{{ etcd_certs_plan.checks[inventory_hostname] }}"
  when: inventory_hostname in etcd_certs_plan.checks
