---
- name: Check that the member can go to etcd {{ etcd_version }}
  etcd_upgrade_check:
    version: "{{ etcd_version }}"
  any_errors_fatal: true
  register: etcd_upgrade

# Kubespray writes the file anew afterwards, and the restart into 3.6 drops these again.
- name: Clear the v2 log, one member at a time
  when: etcd_upgrade.settings | length > 0
  block:
    - name: Write the settings that clear it
      ansible.builtin.lineinfile:
        path: "{{ etcd_certs_env_dir | default('/etc') }}/etcd.env"
        regexp: ^{{ item.key }}=
        line: "{{ item.key }}={{ item.value }}"
      loop: "{{ etcd_upgrade.settings | dict2items }}"

    - name: Ask for the restart that loads them
      ansible.builtin.set_fact:
        etcd_restarts_asked: [etcd]

    - name: Restart the members with them
      ansible.builtin.include_tasks: restart.yml
