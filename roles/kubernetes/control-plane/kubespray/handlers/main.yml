---
# Of two handlers with one name, Ansible runs the one loaded last. These only note the request, for tasks/restart.yml.
# An API server that kubeadm has only just set up needs none.
- name: Control plane | Remove apiserver container docker
  ansible.builtin.file: &ask
    path: /run/clustercerts-kubespray-asked # as in internal/kube/plan
    state: touch
    mode: "0600"
  when: container_manager == 'docker' and kubeadm_already_run.stat.exists | default(true)
  listen: Control plane | Restart apiserver

- name: Control plane | Remove apiserver container containerd/crio
  ansible.builtin.file: *ask
  when: container_manager != 'docker' and kubeadm_already_run.stat.exists | default(true)
  listen: Control plane | Restart apiserver
