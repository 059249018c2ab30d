---
# A job on the CAs. Each round is planned from what the hosts show, so a job that was killed resumes where it stands.
- name: Refuse to work on nothing
  ansible.builtin.fail:
    msg: "the group kube_control_plane has no hosts. hint: check its spelling in the inventory"
  when: not kube_certs_control_planes
  run_once: true # noqa: run-once[task]
  tags: ["{{ ['never'] if groups.kube_control_plane | default([]) else [] }}"]

- name: Look, decide and carry the plan out
  ansible.builtin.import_tasks: main.yml

- name: Look again, and go on
  ansible.builtin.include_tasks: rounds.yml
  when: kube_certs_plan.previous | length > 0
