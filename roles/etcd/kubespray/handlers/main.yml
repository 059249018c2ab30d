---
# Of two handlers with one name, Ansible runs the one loaded last. Those that only listen, such as Kubespray's backup, still run.
- name: Restart etcd
  ansible.builtin.set_fact:
    etcd_restarts_asked: "{{ etcd_restarts_asked | default([]) + ['etcd'] }}"

- name: Restart etcd-events
  ansible.builtin.set_fact:
    etcd_restarts_asked: "{{ etcd_restarts_asked | default([]) + ['etcd-events'] }}"
