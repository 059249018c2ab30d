---
shim_state: "{{ state | default('present') }}"
shim_checkout: "{{ [lookup('env', 'PWD'), kubespray_dir | default(lookup('env', 'KUBESPRAY_DIR')) | expanduser] | path_join | realpath }}"
shim_has_checkout: "{{ kubespray_dir | default(lookup('env', 'KUBESPRAY_DIR')) != '' or kubespray_inventory | default('') == '' }}"
shim_links: "{{ shim_checkout }}/playbooks/roles"
shim_roles: [etcd_certs, etcd_restart, kubernetes, etcd]
