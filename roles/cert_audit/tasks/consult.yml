---
- name: Look at the members and control planes outside this play
  certs_survey:
    of: audit
  delegate_to: "{{ item }}"
  loop: "{{ cert_audit_trusted | reject('in', ansible_play_hosts_all) | list }}"
  run_once: true # noqa: run-once[task]
  register: cert_audit_others

- name: Look at etcd's declared clients
  ansible.builtin.import_tasks: ../../etcd_certs/tasks/clients.yml

- name: Look at the kubeconfigs on the controller
  ansible.builtin.import_tasks: ../../kube_certs/tasks/kubeconfigs.yml
