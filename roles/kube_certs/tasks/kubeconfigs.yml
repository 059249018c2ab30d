---
# The audit imports this file too, so it uses no variable of the role.
- name: Look at the kubeconfigs on the controller # noqa: ignore-errors
  kubeconfig_survey:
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
  # Unlike the condition, this leaves the task out with no fork and no output. Only in our own plays can a tag see every variable.
  tags:
    - >-
      {% set own = hostvars[(groups.kube_control_plane | default([]) + ansible_play_hosts_all)[0]] if hostvars is defined else {} -%}
      {% set artifacts = own.artifacts_dir | default(own.inventory_dir | default('/', true) ~ '/artifacts') | expanduser -%}
      {{ 'never' if clustercerts_own_play is defined and 'kube_certs_kubeconfigs' not in own and artifacts is not directory else 'kube-certs' }}
