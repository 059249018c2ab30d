---
- name: Look for a rotation that is under way
  certs_survey:
    of: purge
  delegate_to: "{{ item }}"
  loop: "{{ certs_purge_consulted }}"
  run_once: true # noqa: run-once[task]
  register: certs_purge_surveys

- name: Delete what is ours
  certs_apply:
    of: purge
    surveys: "{{ certs_purge_surveys.results | default([]) | map(attribute='survey') }}"
    etcd_certs_clients: "{{ certs_purge_clients }}"
    certs_purge_all: "{{ certs_purge_all | default(false) }}"
  when: group_names | intersect(['etcd', 'k8s_cluster']) | length > 0 or inventory_hostname in certs_purge_clients | map(attribute='host')
  register: certs_purge_result

- name: Say what goes and what stays
  ansible.builtin.debug:
    msg: "{{ certs_purge_result.lines }}"
  when: certs_purge_result.lines is defined
