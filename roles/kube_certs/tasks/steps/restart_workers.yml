---
- name: Restart the workers' kubelets, in growing waves
  ansible.builtin.include_tasks: restart.yml
  vars:
    kube_certs_component: kubelet
    kube_certs_is_due: "{{ kube_certs_host.kubelet_wave == kube_certs_wave }}"
  loop: "{{ [] if inventory_hostname in kube_certs_control_planes else range(1, 1 + kube_certs_plan.worker_waves) | list }}"
  loop_control:
    loop_var: kube_certs_wave
