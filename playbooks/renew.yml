---
# etcd_certs.yml and then kube_certs.yml. While nothing is due, one look at each host serves both.
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Renew etcd's and Kubernetes' certificates
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  vars:
    clustercerts_own_play: true
    renew_nodes: "{{ groups.k8s_cluster | default([]) | intersect(ansible_play_batch) }}"
  tasks:
    - name: Look at every host
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: survey_both.yml
      tags: [etcd, etcd-secrets, kube-certs]

    - name: Decide for etcd
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: decide.yml
      tags: [etcd, etcd-secrets]

    # Work on etcd restarts API servers and moves the plugins' files, which would outdate this plan.
    - name: Decide for Kubernetes
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: decide.yml
      vars:
        kube_certs_surveyed: [etcd_certs_survey, kube_survey]
      when:
        - not etcd_certs_plan.pending | default(false)
        - renew_nodes | length > 0 and ansible_play_hosts | length == ansible_play_hosts_all | length
        - renew_nodes | map('extract', hostvars, 'etcd_certs_survey') | selectattr('kube_failed', 'defined') | list == []
      tags: kube-certs

    # Even a skipped task costs a fork for each host, and this costs none.
    - name: End here if nothing is due
      ansible.builtin.meta: end_play
      when:
        - not etcd_certs_plan.pending | default(false)
        - not kube_certs_plan.pending | default(renew_nodes | length > 0)
        - lookup('summary_if_idle') == 'told'

    - name: Renew etcd's certificates
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: apply.yml
      tags: [etcd, etcd-secrets]

    - name: Renew Kubernetes' certificates
      tags: kube-certs
      block:
        - name: Look at the nodes again, and renew what is due
          ansible.builtin.include_role:
            name: kube_certs
            rolespec_validate: false
          when: "'k8s_cluster' in group_names and kube_certs_plan.pending | default(true)"

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
      tags: [etcd, etcd-secrets, kube-certs]
