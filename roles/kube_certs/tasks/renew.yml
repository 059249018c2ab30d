---
- name: Make signing requests
  kube_request:
    work: "{{ kube_certs_host.work }}"
  when: kube_certs_host.issues and not ansible_check_mode
  register: kube_certs_request

- name: Do the controller's part of the signing
  ansible.builtin.include_tasks: controller_asks.yml
  when: not ansible_check_mode and ('controller' in kube_certs_plan or 'outside_orders' in kube_certs_plan)
  run_once: true # noqa: run-once[task]

- name: Sign them
  kube_sign:
    orders: "{{ item.orders }}"
    requests: "{{ kube_certs_requests }}"
  delegate_to: "{{ item.signer }}"
  loop: "{{ [] if ansible_check_mode else kube_certs_plan.batches }}"
  loop_control:
    label: "{{ item.signer }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_signed

- name: Install certificates and repair kubeconfigs
  kube_cert:
    work: "{{ kube_certs_host.work }}"
    certificates: "{{ kube_certs_deliveries | selectattr('host', '==', inventory_hostname) | map(attribute='certificates') }}"
    sealed: "{{ kube_certs_deliveries | selectattr('host', '==', inventory_hostname) | map(attribute='sealed') }}"
  when: kube_certs_host.work is defined
