---
- name: Create the etcd user, who owns the files
  ansible.builtin.import_role:
    name: adduser
  vars:
    user: "{{ addusers.etcd }}" # noqa: var-naming[no-role-prefix]
  when: not (ansible_os_family in etcd_systems_without_useradd or is_fedora_coreos | default(false))

- name: Run clustercerts
  ansible.builtin.include_role:
    name: etcd_certs
    rolespec_validate: false
  vars:
    etcd_certs_before_kubespray: true # noqa: var-naming[no-role-prefix]

# scale.yml runs this role twice, and the second run must not forget the first.
- name: Note whether files changed here
  ansible.builtin.set_fact:
    etcd_files_changed: "{{ etcd_files_changed | default(false) or inventory_hostname in certs_round.work }}"
