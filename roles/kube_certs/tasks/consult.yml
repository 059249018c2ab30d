---
- name: Look at the control planes outside this play
  certs_survey:
    of: kube
  delegate_to: "{{ item }}"
  loop: "{{ kube_certs_control_planes | reject('in', ansible_play_batch) | reject('in', kube_certs_seen) | list }}"
  run_once: true # noqa: run-once[task]
  register: kube_certs_others

- name: Look at the kubeconfigs on the controller
  ansible.builtin.import_tasks: kubeconfigs.yml
