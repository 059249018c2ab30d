---
- name: Restart the workers' kubelets, in growing waves
  ansible.builtin.include_tasks: "{{ role_path }}/../certs_round/tasks/restart.yml"
  vars:
    certs_round_label: kubelet
    certs_round_restart: "{{ certs_round.kubelets[inventory_hostname] }}"
  loop: "{{ range(1, 1 + certs_round.waves) | list if inventory_hostname in certs_round.kubelets else [] }}"
  loop_control:
    loop_var: certs_round_wave
