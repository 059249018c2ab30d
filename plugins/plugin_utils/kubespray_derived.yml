---
# What Kubespray works out for itself. An inventory may refer to these, but the modules work out their own.

# Kubespray sets the first six as facts, so they can be reached through hostvars too.
fallback_ip: "{{ ansible_facts.default_ipv4.address }}"
fallback_ip6: "{{ ansible_facts.default_ipv6.address }}"
main_ip: "{{ main_ips[0] }}"
main_access_ip: "{{ main_access_ips[0] }}"
main_ips: >-
  {{ ([ip | default(fallback_ip)] if ipv4_stack | default(true) | bool else [])
     + ([ip6 | default(fallback_ip6)] if ipv6_stack | default(enable_dual_stack_networks | default(false)) | bool else []) }}
main_access_ips: >-
  {{ ([access_ip | default(main_ips[0])] if ipv4_stack | default(true) | bool else [])
     + ([access_ip6 | default(main_ips[-1])] if ipv6_stack | default(enable_dual_stack_networks | default(false)) | bool else []) }}

etcd_address: "{{ main_ip }}"
etcd_access_address: "{{ main_access_ip }}"
etcd_events_access_address: "{{ main_access_ip }}"
etcd_hosts: "{{ groups.etcd }}"
etcd_member_name: "{{ 'etcd' ~ (groups.etcd.index(inventory_hostname) + 1) if 'etcd' in group_names else '' }}"

kube_override_hostname: "{{ inventory_hostname }}"
kube_apiserver_address: "{{ main_ip }}"
kube_apiserver_access_address: "{{ main_access_ip }}"
first_kube_control_plane: "{{ groups.kube_control_plane[0] }}"
first_kube_control_plane_address: "{{ hostvars[first_kube_control_plane].main_access_ip }}"

# Used where a host is named bastion. As in Kubespray, its host key is not checked.
ansible_ssh_common_args: >-
  -o ProxyCommand='ssh -W %h:%p -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null
  {{ '-i ' ~ ansible_ssh_private_key_file if ansible_ssh_private_key_file | default('') else '' }}
  -p {{ hostvars.bastion.ansible_port | default(22) }}
  {{ [hostvars.bastion.ansible_user | default(''), hostvars.bastion.ansible_host | default('bastion')] | select | join('@') }}'
