---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Converge etcd's certificates, then restart what has drifted
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tags: [etcd, etcd-secrets]
  tasks:
    - name: Look at every host, and decide
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: plan.yml

    # Even a skipped task costs a fork for each host. This costs none, but it would hide a host's failure.
    - name: End here if all is well
      ansible.builtin.meta: end_play
      when: not etcd_certs_plan.pending and ansible_play_hosts | length == ansible_play_hosts_all | length

    - name: End here if the other hosts are well
      ansible.builtin.meta: end_host
      when: not etcd_certs_plan.pending

    - name: Carry the plan out
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: apply.yml

    - name: End here if one round was enough
      ansible.builtin.meta: end_host
      when: not etcd_certs_plan.again

    - name: Go on to the next round
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: again.yml
