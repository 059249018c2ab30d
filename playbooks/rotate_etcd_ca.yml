---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Replace etcd's CA and every key, with no outage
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
        etcd_certs_goal: rotate

    - name: Show where things stand
      ansible.builtin.debug:
        msg: "{{ etcd_certs_plan.summary }}"
      when: not etcd_certs_plan.pending
      run_once: true # noqa: run-once[task]
