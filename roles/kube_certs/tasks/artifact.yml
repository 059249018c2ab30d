---
# The file holds the key of admin.conf, as Kubespray made it.
- name: Compare it with admin.conf
  kube_admin_copy:
    content: "{{ lookup('ansible.builtin.file', kube_certs_artifact, rstrip=false) }}"
    kube_config_dir: "{{ kube_certs_plan.hosts[kube_certs_planner].kube_config_dir }}"
    kube_cert_dir: "{{ kube_certs_plan.hosts[kube_certs_planner].kube_cert_dir }}"
  delegate_to: "{{ kube_certs_planner }}"
  register: kube_certs_admin_copy
  no_log: true
  any_errors_fatal: true

- name: Write {{ kube_certs_artifact }}
  ansible.builtin.copy:
    content: "{{ kube_certs_admin_copy.content }}"
    dest: "{{ kube_certs_artifact }}"
    follow: true
    mode: "0600"
  when: kube_certs_admin_copy.stale
  delegate_to: localhost
  connection: local
  become: false
  vars:
    ansible_become: false
  diff: false
  no_log: true
  any_errors_fatal: true
