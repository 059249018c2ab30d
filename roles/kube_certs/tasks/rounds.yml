---
# A job on the CAs. Each round is planned from what the hosts show, so a job that was killed resumes where it stands.
- name: Refuse to work on nothing
  ansible.builtin.fail:
    msg: "the group kube_control_plane has no hosts. hint: check its spelling in the inventory"
  when: not kube_certs_control_planes
  run_once: true # noqa: run-once[task]

- name: Look at every host, and decide
  ansible.builtin.import_tasks: plan.yml

- name: Show where things stand
  ansible.builtin.debug:
    msg: "{{ kube_certs_plan.summary }}"
  when: kube_certs_plan.again
  run_once: true # noqa: run-once[task]

- name: Carry the plan out
  ansible.builtin.include_tasks: apply.yml
  when: kube_certs_plan.pending and kube_certs_plan.wait == 0

- name: Go on to the next round
  ansible.builtin.include_tasks: again.yml
  when: kube_certs_plan.again
