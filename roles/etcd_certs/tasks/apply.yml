---
# The plan lists the steps that it needs, so that the others cost no fork and no output.
- name: "{{ etcd_certs_plan.title | default('Carry the plan out') }}"
  ansible.builtin.include_tasks: "steps/{{ lookup('vars', ansible_loop_var) }}.yml"
  loop: "{{ etcd_certs_plan.steps }}"
  loop_control:
    # The next phase is included from within this loop, so each needs a variable of its own.
    loop_var: etcd_certs_step_{{ etcd_certs_plan.phases | length }}
    label: "{{ lookup('vars', ansible_loop_var) }}"
