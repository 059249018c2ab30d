---
- name: Renew what is due
  ansible.builtin.import_tasks: renew.yml

# The kubelets come first, because they are what starts the rest again.
# A loop over an include stops at a failure. A throttled task would go on to the next host.
- name: Restart the control planes' kubelets
  ansible.builtin.include_tasks: wave.yml
  loop: "{{ range(1, 1 + kube_certs_plan.control_plane_waves) | list if inventory_hostname in kube_certs_control_planes else [] }}"
  loop_control:
    loop_var: kube_certs_wave

- name: Restart one control plane at a time
  ansible.builtin.include_tasks: turn.yml
  loop: "{{ kube_certs_plan.turns if inventory_hostname in kube_certs_control_planes else [] }}"
  loop_control:
    loop_var: kube_certs_turn

- name: Restart the workers' kubelets
  ansible.builtin.include_tasks: wave.yml
  loop: "{{ [] if inventory_hostname in kube_certs_control_planes else range(1, 1 + kube_certs_plan.worker_waves) | list }}"
  loop_control:
    loop_var: kube_certs_wave

- name: Fail for what could not be repaired
  ansible.builtin.fail:
    msg: "{{ kube_certs_plan.undone }}"
  when: kube_certs_plan.undone is defined
  run_once: true # noqa: run-once[task]
