---
- name: Restart if it has drifted, {{ etcd_restart_service + ' on ' + etcd_restart_member.host }}
  etcd_restart_if_drift:
    service: "{{ etcd_restart_service }}"
    env_file: "{{ etcd_restart_member.env_file | default(omit) }}"
    client_url: "{{ etcd_restart_member.client_url | default(omit) }}"
    peer_url: "{{ etcd_restart_member.peer_url | default(omit) }}"
    restart: "{{ etcd_restart_member.restart | default(omit) }}"
    restart_command: "{{ etcd_restart_member.restart_command | default(omit) }}"
    timeout: "{{ etcd_restart_member.timeout | default(omit) }}"
    allow_outage: "{{ etcd_restart_member.allow_outage | default(omit) }}"
    backup_prefix: "{{ etcd_restart_member.backup_prefix | default(omit) }}"
    etcdctl: "{{ etcd_restart_member.etcdctl | default(omit) }}"
    planned: "{{ etcd_restart_member.planned | default(omit) }}"
    snapshot: true
    saved: "{{ etcd_restart_result.saved if etcd_restart_index | int else [] }}"
    serial: true
  delegate_to: "{{ etcd_restart_member.host }}"
  any_errors_fatal: true
  register: etcd_restart_result
