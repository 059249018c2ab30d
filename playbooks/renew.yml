---
# etcd_certs.yml and then kube_certs.yml. While nothing is due, one look at each host serves both.
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml
  vars:
    certs_consults_for: [etcd_certs, kube_certs]
    kube_certs_looks_again: true

- name: Renew etcd's and Kubernetes' certificates
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  vars:
    renew_nodes: "{{ groups.k8s_cluster | default([]) | intersect(ansible_play_batch) }}"
    renew_tags_kube: "{{ ['all', 'kube-certs'] | intersect(ansible_run_tags) | length > 0 and 'kube-certs' not in ansible_skip_tags }}"
    renew_wants_kube: "{{ renew_tags_kube and renew_nodes | length > 0 }}"
    renew_saw_kube: "{{ ansible_play_hosts | length == ansible_play_hosts_all | length and not kube_certs_controller.failed | default(false) }}"
  tasks:
    - name: Look at every host, and decide
      tags: [etcd, etcd-secrets]
      vars:
        kube_certs_surveyed: [etcd_certs_survey, kube_survey]
      block:
        - name: Look at every host
          ansible.builtin.import_role:
            name: kube_certs
            tasks_from: survey_both.yml

        - name: Decide for etcd, and see whether anything is due for Kubernetes
          ansible.builtin.import_role:
            name: etcd_certs
            tasks_from: decide.yml
          vars:
            etcd_certs_then_kube_plan: "{{ lookup('vars', 'kube_certs_plan_options') if renew_wants_kube and renew_saw_kube else {} }}"

    # Even a skipped task costs a fork for each host, and this costs none.
    - name: End here if nothing is due
      ansible.builtin.meta: end_play
      when:
        - not certs_round.pending | default(false)
        - certs_round.kube_is_idle | default(renew_nodes | length == 0)
        - lookup('summary_if_idle') == 'told'

    - name: Renew etcd's certificates
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: apply.yml
      vars:
        etcd_certs_fails_at_the_summary: true # Kubernetes' certificates are renewed all the same
      tags: [etcd, etcd-secrets]

    - name: Renew Kubernetes' certificates
      tags: kube-certs
      block:
        - name: Look at the nodes again, and renew what is due
          ansible.builtin.include_role:
            name: kube_certs
            rolespec_validate: false
          when: "'k8s_cluster' in group_names and not certs_round.kube_is_idle | default(false)"

    # With the tags of both halves, skipping one half would skip this too.
    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
      when: certs_round is defined or renew_tags_kube
      tags: always
