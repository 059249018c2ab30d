---
# This role stands in for Kubespray's, through a link at playbooks/roles/kubernetes.
# Kubespray's playbooks begin with it, and end with it once more, with dns_late.
- name: Begin the run
  when: not dns_late | default(false)
  block:
    - name: See that a run which stops early leaves a result too
      ansible.builtin.meta: flush_handlers
      when: "'reset' not in ansible_play_role_names and lookup('watch_run') == 'never'"
      tags: always

    - name: Check the checkout
      ansible.builtin.import_tasks: check_shape.yml
      vars:
        kubernetes_kubespray: "{{ playbook_dir | dirname }}"
      tags: always

    - name: Check that Kubespray can write artifacts/admin.conf
      ansible.builtin.include_tasks:
        file: check_client.yml
        apply:
          tags: client
      when:
        - kube_certs_signs | default('ca') == 'leaves' and kubeconfig_localhost | bool
        - "'kube_control_plane' in group_names and 'reset' not in ansible_play_role_names"
        - "'kubeadm kubeconfig user' in lookup('file', playbook_dir ~ '/../roles/kubernetes/client/tasks/main.yml')"
      tags: client

    - name: Have the renewal timers stand aside
      ansible.builtin.import_tasks: ../../../etcd/tasks/mark.yml
      vars:
        kubespray_is_at_work: true

    - name: Note that this role will let them go on # noqa: var-naming[no-role-prefix]
      ansible.builtin.set_fact:
        kubespray_ends_with_preinstall: true
      run_once: true # noqa: run-once[task]
      tags: always

    # The control plane's role would refuse only after a node has been drained.
    - name: Refuse now an upgrade in which -e has kubeadm undo an open rotation
      ansible.builtin.include_role:
        name: "{{ (role_path ~ '/../../kube_certs') | realpath }}" # noqa: role-name[path]
        tasks_from: before_kubeadm.yml
        rolespec_validate: false
      vars:
        kubeadm_upgrade_auto_cert_renewal: false # noqa: var-naming[no-role-prefix]
      when: kubeadm_upgrade_auto_cert_renewal | bool and 'kube_control_plane' in group_names and 'reset' not in ansible_play_role_names

- name: Run Kubespray's preinstall role without its restarts of API servers
  ansible.builtin.import_role:
    name: kubernetes/preinstall/kubespray # noqa: role-name[path]

- name: Let Kubespray finish
  ansible.builtin.meta: flush_handlers
  when: dns_late | default(false)

- name: End the run
  ansible.builtin.import_tasks: closing.yml
