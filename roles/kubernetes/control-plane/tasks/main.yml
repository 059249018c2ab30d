---
# This role stands in for Kubespray's, through a link at playbooks/roles/kubernetes.
- name: Come before kubeadm, under an outside signer or in an open rotation
  ansible.builtin.include_role:
    name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
    tasks_from: before_kubeadm.yml
    rolespec_validate: false
    apply:
      tags: kube-apiserver
  tags: kube-apiserver # That of Kubespray's tasks for encryption at rest.

- name: Keep Kubespray from writing over the keys that encrypt Secrets
  ansible.builtin.import_tasks: encryption.yml

# kubeadm join writes the first control plane's etcd client pair to node-<first>.pem. Through
# our link of that name it would overwrite this host's own pair, so the links make way for it.
- name: Remove the links to the etcd client pair until this host has joined
  ansible.builtin.command:
    cmd: >-
      find -H {{ etcd_cert_dir | quote }} -maxdepth 1 -type l -name 'node-*.pem'
      ! -name node-{{ inventory_hostname | quote }}.pem ! -name node-{{ inventory_hostname | quote }}-key.pem -delete
    creates: /var/lib/kubelet/config.yaml # Kubespray's own sign that kubeadm has run
  when:
    - etcd_deployment_type != 'kubeadm' and cert_management | default('script') != 'none'
    - "'control-plane-prepare/download-certs' not in kubeadm_join_phases_skip | default([])"
  register: kubernetes_joins

- name: Run Kubespray's control plane role without its restarts of API servers
  ansible.builtin.import_role:
    name: kubernetes/control-plane/kubespray # noqa: role-name[path]

- name: Put the links back, in place of what kubeadm wrote
  ansible.builtin.include_role:
    name: etcd_certs
    rolespec_validate: false
  when: ansible_play_batch | map('extract', hostvars, 'kubernetes_joins') | select('changed') | list | length > 0

- name: Let Kubespray finish
  ansible.builtin.meta: flush_handlers

- name: Make the restarts that it has asked for
  ansible.builtin.import_tasks: restart.yml
