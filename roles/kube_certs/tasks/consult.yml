---
- name: Look at the control planes outside this play
  kube_survey:
  delegate_to: "{{ item }}"
  loop: "{{ kube_certs_control_planes | reject('in', kube_certs_seen) | list }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_others
  # Unlike a condition, this leaves the task out with no fork and no output.
  tags:
    - "{{ [] if (groups.kube_control_plane | default([]) + groups['kube-master'] | default([])) | difference(ansible_play_hosts) else ['never'] }}"

- name: Look at the kubeconfigs on the controller
  ansible.builtin.import_tasks: kubeconfigs.yml
