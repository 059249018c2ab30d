---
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
