---
# As in the control plane's role. Kubespray looks for the manifest only where it wants this restart.
- name: Preinstall | restart kube-apiserver docker
  ansible.builtin.file: &ask
    path: /run/clustercerts-kubespray-asked
    state: touch
    mode: "0600"
  when: container_manager == 'docker' and kube_apiserver_set.stat.exists | default(false)
  listen: Preinstall | propagate resolvconf to k8s components

- name: Preinstall | restart kube-apiserver crio/containerd
  ansible.builtin.file: *ask
  when: container_manager != 'docker' and kube_apiserver_set.stat.exists | default(false)
  listen: Preinstall | propagate resolvconf to k8s components
