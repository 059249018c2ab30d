---
# Not a handler: a notification is lost when a run fails, and a file that is newer than the process is not.
- name: Restart the API servers that Kubespray has asked for, one at a time
  ansible.builtin.include_role:
    name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
    rolespec_validate: false
  vars:
    kube_certs_goal: restart # noqa: var-naming[no-role-prefix]
  when: "'kube_control_plane' in group_names"
