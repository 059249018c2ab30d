---
- name: Carry the plan out
  ansible.builtin.import_tasks: apply.yml

# Each round is planned from what the hosts show, so a job that was killed resumes where it stands.
- name: Go on to the next round
  ansible.builtin.include_tasks: again.yml
  when: etcd_certs_plan.again
