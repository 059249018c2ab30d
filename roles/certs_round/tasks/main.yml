---
# The one loop of every job. etcd_certs and kube_certs import it by its path, so role_path and the variables are theirs.
# The plan lists the steps that it needs, so that the others cost no fork and no output.
- name: "{{ certs_round.title | default('Carry the plan out') }}"
  ansible.builtin.include_tasks: "{{ role_path }}/../certs_round/tasks/steps/{{ lookup('vars', ansible_loop_var) }}.yml"
  loop: "{{ certs_round.steps }}"
  loop_control:
    # The next round is included from within this loop, so each needs a variable of its own.
    loop_var: certs_round_step_{{ certs_round.previous | length }}
    label: "{{ lookup('vars', ansible_loop_var) }}"
