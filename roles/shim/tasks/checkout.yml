---
- name: Check the path
  ansible.builtin.assert:
    that: (shim_checkout + '/roles/etcd/tasks/main.yml') is file
    fail_msg: "{{ shim_checkout }} is not a Kubespray checkout. hint: pass -e kubespray_dir=/path/to/kubespray"
    quiet: true

- name: Check that nothing of yours is in the way
  ansible.builtin.assert:
    that: shim_link is not link_exists or (shim_link is link and shim_is_ours)
    fail_msg: "{{ shim_link }} exists and is not a link to clustercerts. hint: move it away"
    quiet: true
  vars:
    shim_link: "{{ shim_links }}/{{ item }}"
    shim_is_ours: "{{ shim_link is not exists or (shim_link | realpath | dirname + '/etcd_certs') is directory }}"
  loop: "{{ shim_roles }}"

- name: Add or remove the links
  ansible.builtin.include_tasks: "{{ shim_state }}.yml"
