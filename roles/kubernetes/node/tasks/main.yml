---
# This role stands in for Kubespray's, through a link at playbooks/roles/kubernetes.
# An upgrade comes here for each batch of hosts, so the mark does not lapse however long it takes.
- name: Have the renewal timers stand aside
  ansible.builtin.import_tasks: ../../../etcd/tasks/mark.yml
  vars:
    kubespray_is_at_work: true

- name: Note the certificates from before an upgrade
  ansible.builtin.include_role:
    name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
    tasks_from: before_upgrade.yml
    rolespec_validate: false
  when: "'upgrade/pre-upgrade' in ansible_play_role_names or upgrade_cluster_setup | default(false) | bool"

# closing.yml can outrank the inventory, but neither -e nor --skip-tags.
- name: Say that Kubespray's last play will leave Kubernetes' certificates out
  ansible.builtin.debug:
    msg: >-
      WARNING: with dns_mode or resolvconf_mode set with -e, or resolvconf in --skip-tags,
      Kubespray's own playbooks do not renew Kubernetes' certificates.
      hint: set those variables in the inventory instead, or run clustercerts' cluster.yml or upgrade_cluster.yml
  vars:
    dns_mode: coredns
    resolvconf_mode: host_resolvconf
  when: dns_mode == 'none' or resolvconf_mode != 'host_resolvconf' or 'resolvconf' in ansible_skip_tags
  run_once: true # noqa: run-once[task]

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
