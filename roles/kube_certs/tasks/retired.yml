---
- name: Remove the backups of etcd's keys that are in use
  certs_apply:
    of: backups
    etcd_survey: "{{ etcd_certs_survey.survey | default(omit) }}"

- name: Try the old credentials on this host's servers
  certs_check:
    of: retired
    etcd_survey: "{{ etcd_certs_survey.survey | default(omit) }}"
    kube_survey: "{{ kube_certs_survey.survey | default(omit) }}"
    record: "{{ certs_job_record }}"
    first: "{{ inventory_hostname == kube_certs_first }}"
    inventories: "{{ ansible_inventory_sources }}"
    playbook: "{{ playbook_dir }}/rotate_all.yml"
  register: kube_certs_retired

- name: Look for snapshots
  ansible.builtin.import_tasks: old_snapshots.yml

- name: Show what was refused
  ansible.builtin.debug:
    msg: "{{ kube_certs_retired.refused }}"
