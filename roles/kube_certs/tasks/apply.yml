---
- name: Renew what is due
  ansible.builtin.import_tasks: renew.yml

# The kubelets come first, because they are what starts the rest again.
- name: Restart a control plane's kubelet
  ansible.builtin.import_tasks: restart.yml
  vars:
    kube_certs_component: kubelet
  when: inventory_hostname in kube_certs_control_planes
  throttle: 1
  any_errors_fatal: true

# A loop over an include stops at a failure. A throttled task would go on to the next host.
- name: Restart one control plane at a time
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ kube_certs_plan.turns if inventory_hostname in kube_certs_control_planes else [] }}"
  loop_control:
    loop_var: kube_certs_turn

- name: Restart a worker's kubelet
  ansible.builtin.import_tasks: restart.yml
  vars:
    kube_certs_component: kubelet
  when: inventory_hostname not in kube_certs_control_planes

- name: Fail for what could not be repaired
  ansible.builtin.fail:
    msg: "{{ kube_certs_plan.undone }}"
  when: kube_certs_plan.undone is defined
  run_once: true # noqa: run-once[task]
