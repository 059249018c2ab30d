---
# Kubernetes' rotation is opened first and finished last. While it is open, it tells a second run that etcd's new CA belongs to this job.
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Rehearse the rotation of etcd's CA
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  vars: &etcd
    etcd_certs_goal: rotate
    etcd_certs_is_ours: "{{ etcd_deployment_type | default('host') != 'kubeadm' and not etcd_kubeadm_enabled | default(false) | bool }}"
  tasks:
    - name: Refuse to do a part
      ansible.builtin.fail:
        msg: >-
          rotate_all.yml does the whole job, so it takes no kube_certs_rotate, kube_certs_rotate_until or etcd_certs_rotate_until.
          hint: to do a part or to go back, run rotate_etcd_ca.yml or rotate_kube_ca.yml
      when: kube_certs_rotate | default([]) or [kube_certs_rotate_until | default('retire'), etcd_certs_rotate_until | default('retire')] | unique != ['retire']
      run_once: true # noqa: run-once[task]

    - name: Plan it, and write nothing
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: plan.yml
        rolespec_validate: false
      vars: *etcd
      check_mode: true
      when: etcd_certs_is_ours

- name: Rehearse the rotation of Kubernetes' CAs, and open it
  hosts: "{{ 'k8s_cluster' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Store the new keys
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: rounds.yml
        rolespec_validate: false
      vars:
        kube_certs_goal: rotate
        kube_certs_targets: &everything [ca, front-proxy-ca, etcd-ca, sa]
        kube_certs_last_phase: stage

- name: Replace etcd's CA and every key
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  vars: *etcd
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role:
        name: etcd_certs
        rolespec_validate: false
      vars:
        <<: *etcd
        etcd_certs_since: "{{ hostvars[groups.kube_control_plane | first].kube_certs_plan.began }}"
      when: etcd_certs_is_ours

- name: Replace Kubernetes' CAs, the service account key and every key under them
  hosts: k8s_cluster
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: rounds.yml
        rolespec_validate: false
      vars:
        kube_certs_goal: rotate
        kube_certs_targets: *everything
      when: not ansible_check_mode

- name: Show that the old credentials are refused
  hosts: etcd:kube_control_plane
  gather_facts: false
  strategy: linear
  tasks:
    - name: Try them
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: retired.yml
        rolespec_validate: false
      when: not ansible_check_mode

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
