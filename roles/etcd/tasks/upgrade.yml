---
- name: Check that the member can go to etcd {{ etcd_version }}
  certs_survey:
    of: upgrade
    version: "{{ etcd_version }}"
    events: "{{ etcd_events_cluster_setup }}"
  any_errors_fatal: true
  register: etcd_upgrade

# Kubespray writes the files anew afterwards, and the restart into 3.6 drops these again.
- name: Clear the v2 log, one member at a time
  when: etcd_upgrade.services | length > 0
  block:
    - name: Write the settings that clear it
      ansible.builtin.lineinfile:
        path: "{{ etcd_certs_env_dir | default('/etc') }}/{{ item.0 }}.env"
        regexp: ^{{ item.1.key }}=
        line: "{{ item.1.key }}={{ item.1.value }}"
      loop: "{{ etcd_upgrade.services | product(etcd_upgrade.settings | dict2items) | list }}"

    - name: Ask for the restart that loads them
      ansible.builtin.set_fact:
        etcd_restarts_asked: "{{ etcd_upgrade.services }}"

    - name: Restart the members with them
      ansible.builtin.include_tasks: restart.yml
