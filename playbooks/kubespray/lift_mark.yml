---
# plugins/lookup/lift_mark.py runs this after a run of Kubespray that has left its mark.
- name: Read the inventory
  ansible.builtin.import_playbook: ../inventory.yml

- name: Let the renewal timers go on
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  tasks:
    - name: Remove the mark
      ansible.builtin.import_tasks: ../../roles/etcd/tasks/mark.yml
      vars:
        kubespray_is_at_work: false
