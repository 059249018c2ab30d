---
# This role stands in for Kubespray's, through a link at playbooks/roles/kubernetes.
- name: Ask the outside signer for the logins of new workers, which the cluster cannot sign
  ansible.builtin.include_role:
    name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
    tasks_from: before_kubeadm.yml
    rolespec_validate: false
  when: kube_certs_signs | default('ca') == 'leaves'

- name: Run Kubespray's kubeadm role
  ansible.builtin.import_role:
    name: ../../roles/kubernetes/kubeadm # noqa: role-name[path]
