---
# This role stands in for Kubespray's, through a link at playbooks/roles/kubernetes.
# An upgrade comes here for each batch of hosts, so the mark does not lapse however long it takes.
- name: Have the renewal timers stand aside
  ansible.builtin.import_tasks: ../../../etcd/tasks/mark.yml
  vars:
    kubespray_is_at_work: true

- name: Run Kubespray's node role
  ansible.builtin.import_role:
    name: ../../roles/kubernetes/node # noqa: role-name[path]

# A run that stopped for the signer between kubeadm and the network plugin could not be resumed,
# since the next would wait for Ready control planes. So the workers ask here as well.
- name: Ask the outside signer for what the cluster cannot sign for new nodes
  ansible.builtin.include_role:
    name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
    tasks_from: before_kubeadm.yml
    rolespec_validate: false
  when: kube_certs_signs | default('ca') == 'leaves'
