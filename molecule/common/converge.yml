---
- name: Converge
  ansible.builtin.import_playbook: ../../playbooks/etcd_certs.yml
