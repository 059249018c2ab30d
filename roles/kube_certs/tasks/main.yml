---
- name: Look at every host, and decide
  ansible.builtin.import_tasks: plan.yml

# An include, so that a converged host skips one task and not each of these.
- name: Carry the plan out
  ansible.builtin.include_tasks: apply.yml
  when: kube_certs_plan.pending
