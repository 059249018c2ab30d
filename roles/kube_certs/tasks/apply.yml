---
- name: Renew what is due
  ansible.builtin.import_tasks: renew.yml

# A loop over an include stops at a failure. A throttled task would go on to the next host.
- name: Restart the control planes' programs, one at a time
  ansible.builtin.include_tasks: restart.yml
  vars:
    kube_certs_component: "{{ kube_certs_turn.component }}"
    kube_certs_is_due: "{{ inventory_hostname == kube_certs_turn.host }}"
  loop: "{{ kube_certs_plan.restarts if inventory_hostname in kube_certs_control_planes else [] }}"
  loop_control:
    loop_var: kube_certs_turn
    label: "{{ kube_certs_turn.component }} on {{ kube_certs_turn.host }}"

- name: Restart the workers' kubelets, in growing waves
  ansible.builtin.include_tasks: restart.yml
  vars:
    kube_certs_component: kubelet
    kube_certs_is_due: "{{ kube_certs_host.kubelet_wave == kube_certs_wave }}"
  loop: "{{ [] if inventory_hostname in kube_certs_control_planes else range(1, 1 + kube_certs_plan.worker_waves) | list }}"
  loop_control:
    loop_var: kube_certs_wave

- name: Connect with the files as they are now
  kube_check:
    check: "{{ kube_certs_host.check }}"
  when: "'check' in kube_certs_host"

- name: Keep the controller's kubeconfigs in step
  ansible.builtin.include_tasks: controller_installs.yml
  when: "'controller' in kube_certs_plan"
  run_once: true # noqa: run-once[task]

- name: Fail for what could not be repaired
  ansible.builtin.fail:
    msg: "{{ kube_certs_plan.undone }}"
  when: kube_certs_plan.undone is defined
  run_once: true # noqa: run-once[task]
