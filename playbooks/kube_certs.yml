---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml
  vars:
    certs_consults_for: [kube_certs]

- name: Renew Kubernetes' certificates, and restart what still uses the old ones
  hosts: "{{ 'k8s_cluster' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  strategy: linear
  tags: kube-certs
  tasks:
    - name: Look at every host, and decide
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: look.yml

    # Even a skipped task costs a fork for each host, and this costs none.
    - name: End here if nothing is due
      ansible.builtin.meta: end_play
      when: not certs_round.pending and lookup('summary_if_idle') == 'told'

    - name: Renew what is due
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: apply.yml

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
