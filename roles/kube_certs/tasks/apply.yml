---
# The plan lists the steps that it needs, so that the others cost no fork and no output.
- name: "{{ kube_certs_plan.title | default('Carry the plan out') }}"
  ansible.builtin.include_tasks: steps/{{ kube_certs_step }}.yml
  loop: "{{ kube_certs_plan.steps }}"
  loop_control:
    loop_var: kube_certs_step
