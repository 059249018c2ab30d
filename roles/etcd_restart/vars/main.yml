---
etcd_restart_service: "{{ etcd_restart_member.service | default('etcd') }}"
