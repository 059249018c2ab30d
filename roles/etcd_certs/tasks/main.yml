---
- name: Look at every host, and decide
  ansible.builtin.import_tasks: plan.yml

# An include, so that a converged host skips one task and not each of these.
- name: Do this round, and any that follow
  ansible.builtin.include_tasks: round.yml
  when: etcd_certs_plan.pending
