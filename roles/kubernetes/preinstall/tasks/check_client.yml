---
# From 2.31 kubeadm signs the login for artifacts/admin.conf. Without ca.key that fails before the network
# plugin is installed, and the next run would wait for Ready control planes.
- name: Look for the key that signs artifacts/admin.conf
  ansible.builtin.stat:
    path: "{{ kube_cert_dir | default(kube_config_dir | default('/etc/kubernetes') ~ '/ssl') }}/ca.key"
    get_checksum: false
  delegate_to: "{{ groups.kube_control_plane | first }}"
  register: kubernetes_ca_key

- name: Refuse a run that would stop half way
  ansible.builtin.fail:
    msg: >-
      this Kubespray needs ca.key on {{ groups.kube_control_plane | first }} for kubeconfig_localhost, and kube_certs_signs=leaves keeps it outside.
      hint: set kubeconfig_localhost to false, and list a login with the group kubeadm:cluster-admins in kube_certs_kubeconfigs
  when: not kubernetes_ca_key.stat.exists
