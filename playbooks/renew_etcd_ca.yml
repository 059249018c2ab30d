---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Renew etcd's CA under the same key
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tags: [etcd, etcd-secrets]
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role:
        name: etcd_certs
        rolespec_validate: false
      vars:
        etcd_certs_goal: renew

    - name: Show where things stand
      ansible.builtin.debug:
        msg: "{{ etcd_certs_plan.summary }}"
      when: not etcd_certs_plan.pending
      run_once: true # noqa: run-once[task]
