---
# This role stands in for Kubespray's, through a link at playbooks/roles/kubernetes.
# Kubespray's playbooks begin with it, and end with it once more, with dns_late.
- name: Have the renewal timers stand aside
  ansible.builtin.import_tasks: ../../../etcd/tasks/mark.yml
  vars:
    kubespray_is_at_work: true
  when: not dns_late | default(false)

- name: Note that this role will let them go on # noqa: var-naming[no-role-prefix]
  ansible.builtin.set_fact:
    kubespray_ends_with_preinstall: true
  run_once: true # noqa: run-once[task]
  tags: always

- name: Run Kubespray's preinstall role
  ansible.builtin.import_role:
    name: ../../roles/kubernetes/preinstall # noqa: role-name[path]

# Its handlers may restart the control plane.
- name: Let Kubespray finish
  ansible.builtin.meta: flush_handlers
  when: dns_late | default(false)

- name: Let the renewal timers go on
  ansible.builtin.import_tasks: ../../../etcd/tasks/mark.yml
  vars:
    kubespray_is_at_work: false
  when: dns_late | default(false)
