---
- name: Check the checkout
  ansible.builtin.include_role:
    name: etcd
    tasks_from: check_shape.yml
  vars:
    etcd_kubespray: "{{ shim_checkout }}"

- name: Check its roles for Kubernetes
  ansible.builtin.include_role:
    name: "{{ (role_path ~ '/../kubernetes/preinstall') | realpath }}" # noqa: role-name[path]
    tasks_from: check_shape.yml
  vars:
    kubernetes_kubespray: "{{ shim_checkout }}"

- name: Guard the inventory
  ansible.builtin.import_tasks: guard.yml

- name: Make the directory for the links
  ansible.builtin.file:
    path: "{{ shim_links }}"
    state: directory
    mode: "0755"

# A role beside the playbook wins over roles/etcd. That link comes last, so a half-made shim is not used.
- name: Link the roles
  ansible.builtin.file:
    src: "{{ role_path | realpath | dirname }}/{{ item }}"
    dest: "{{ shim_links }}/{{ item }}"
    state: link
    follow: false
    force: true
  loop: "{{ shim_roles }}"
