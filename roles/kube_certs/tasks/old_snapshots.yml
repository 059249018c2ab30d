---
- name: List the snapshots that are under the old encryption key
  certs_check:
    of: snapshots
    host: "{{ inventory_hostname }}"
    before: "{{ rekeyed }}"
    backup_prefix: "{{ etcd_backup_prefix | default('') }}"
    kube_config_dir: "{{ kube_config_dir | default('') }}"
  vars:
    rekeyed: "{{ hostvars[kube_certs_first].certs_round.rekeyed | default('') }}"
  when: rekeyed is truthy
