---
# Of two handlers with one name, Ansible runs the one loaded last. These only note the request, for tasks/restart.yml.
- name: Control plane | Remove apiserver container docker
  ansible.builtin.file: &ask
    path: /run/clustercerts-kubespray-asked # as in internal/kube/plan
    state: touch
    mode: "0600"
  when: container_manager == 'docker'
  listen: Control plane | Restart apiserver

- name: Control plane | Remove apiserver container containerd/crio
  ansible.builtin.file: *ask
  when: container_manager != 'docker'
  listen: Control plane | Restart apiserver
