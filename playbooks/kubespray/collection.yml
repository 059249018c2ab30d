---
- name: Check that Kubespray can write artifacts/admin.conf
  hosts: kube_control_plane
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tags: client
  tasks:
    - name: Look for what it needs
      ansible.builtin.include_tasks: ../../roles/kubernetes/preinstall/tasks/check_client.yml
      when:
        - kube_certs_signs | default('ca') == 'leaves' and kubeconfig_localhost | default(false) | bool
        - lookup('community.general.collection_version', 'kubernetes_sigs.kubespray') is version('2.31', '>=')

# No link can stand in for a collection's role, so our certificates come first and Kubespray's are switched off.
- name: Converge etcd's certificates
  ansible.builtin.import_playbook: ../etcd_certs.yml
  vars:
    etcd_certs_before_kubespray: true

- name: Come before kubeadm, under an outside signer or in an open rotation
  hosts: k8s_cluster
  gather_facts: false
  strategy: linear
  tags: kube-certs
  tasks:
    - name: Ask for what new hosts need
      ansible.builtin.include_role:
        name: "{{ (playbook_dir ~ '/../../roles/kube_certs') | realpath }}" # noqa: role-name[path]
        tasks_from: before_kubeadm.yml
        rolespec_validate: false

- name: Switch off Kubespray's certificate tasks
  hosts: all
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tags: always
  tasks:
    - name: Tell Kubespray that the certificates are taken care of
      ansible.builtin.set_fact:
        cert_management: none
        etcd_secret_changed: false

    - name: Check that nothing overrides that
      ansible.builtin.assert:
        that: cert_management == 'none'
        quiet: true
        fail_msg: |-
          refusing to run Kubespray: the extra variable cert_management={{ cert_management }} would make it reissue etcd's certificates
          hint: leave that variable out

    # Ansible would go on without them, where Kubespray stops at any error.
    - name: Check that no host has dropped out
      ansible.builtin.assert:
        that: ansible_play_hosts | length == ansible_play_hosts_all | length
        quiet: true
        fail_msg: |-
          refusing to run Kubespray: etcd's certificates are not done on {{ ansible_play_hosts_all | difference(ansible_play_hosts) | join(', ') }}
          hint: see the errors above, or leave those hosts out with --limit
      run_once: true # noqa: run-once[task]

    - name: Have the renewal timers stand aside
      ansible.builtin.import_tasks: ../../roles/etcd/tasks/mark.yml
      vars:
        kubespray_is_at_work: true
