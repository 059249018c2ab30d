---
- name: Do what no link has done, and count the hosts that have failed in any play
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tasks:
    - name: Renew Kubernetes' certificates
      ansible.builtin.include_role:
        name: "{{ (playbook_dir ~ '/../../roles/kube_certs') | realpath }}" # noqa: role-name[path]
        rolespec_validate: false
        apply:
          tags: kube-certs
      when: "'k8s_cluster' in group_names and kubernetes_renewal | default({'skipped': true}) is skipped"
      tags: kube-certs

    - name: Let the renewal timers go on
      ansible.builtin.include_tasks: ../../roles/etcd/tasks/mark.yml
      vars:
        kubespray_is_at_work: false
      tags: always

    # The closing lines come again only if they differ.
    - name: Summary
      ansible.builtin.include_role:
        name: "{{ (playbook_dir ~ '/../../roles/cert_summary') | realpath }}" # noqa: role-name[path]
        rolespec_validate: false
        apply:
          tags: always
      tags: always
