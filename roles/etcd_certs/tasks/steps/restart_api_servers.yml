---
- name: Take the API servers one at a time
  ansible.builtin.include_tasks: api_server.yml
  loop: "{{ etcd_certs_plan.api_servers }}"
  loop_control:
    loop_var: etcd_certs_api_server
    label: "{{ etcd_certs_api_server.host }}"
  run_once: true # noqa: run-once[task]
