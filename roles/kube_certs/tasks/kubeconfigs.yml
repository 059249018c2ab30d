---
# The audit imports this file too, so it uses no variable of the role.
- name: Look at the kubeconfigs on the controller # noqa: ignore-errors
  certs_survey:
    of: kubeconfigs
    kubeconfigs: "{{ declared }}"
    admin_copy: "{{ admin_copy }}"
  delegate_to: localhost
  become: false
  vars:
    # The inventory's own values would reach localhost through the group all.
    ansible_become: false
    ansible_connection: local
    # The play's first host may be outside the groups that set these.
    first: "{{ groups.kube_control_plane | default([]) | first | default(inventory_hostname) }}"
    declared: "{{ kube_certs_kubeconfigs | default(hostvars[first].kube_certs_kubeconfigs) | default([], true) }}"
    artifacts: "{{ artifacts_dir | default(hostvars[first].artifacts_dir) | default(inventory_dir | default('/', true) ~ '/artifacts') }}"
    admin_copy: "{{ (artifacts ~ '/admin.conf') | expanduser | realpath }}"
  when: declared is truthy or admin_copy is file
  # On a Mac there is no binary. That must not stop a run that declares nothing.
  ignore_errors: "{{ declared is falsy or kube_certs_looks_again | default(false) }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_controller
