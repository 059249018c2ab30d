---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml
  vars:
    certs_consults_for: [etcd_certs]

- name: Converge etcd's certificates, then restart what has drifted
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tags: [etcd, etcd-secrets]
  tasks:
    - name: Look at every host, and decide
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: look.yml

    # Even a skipped task costs a fork for each host, and this costs none.
    - name: End here if nothing is due
      ansible.builtin.meta: end_play
      when: not certs_round.pending and lookup('summary_if_idle') == 'told'

    - name: Carry the plan out
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: apply.yml

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
