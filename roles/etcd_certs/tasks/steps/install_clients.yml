---
# After their hosts' own files, with which they may share ca.pem.
- name: Install the declared clients' files
  etcd_cert:
    order: "{{ item.order }}"
    delivery: "{{ etcd_certs_signed.deliveries[item.id] | default('') if item.asks and not ansible_check_mode else '' }}"
  delegate_to: "{{ item.host }}"
  loop: "{{ etcd_certs_plan.clients | selectattr('order', 'defined') | list }}"
  loop_control:
    label: "{{ item.id }}"
  when: item.host in ansible_play_batch or item.host not in ansible_play_hosts_all
  run_once: true # noqa: run-once[task]
