---
- name: Converge etcd's certificates, then restart what has drifted
  # One expression covers the old group names too, with no warning about those that are absent.
  hosts: etcd:~^(kube[-_](control_plane|master|node)|calico[-_]rr|k8s[-_]cluster)$
  gather_facts: false
  tasks:
    - name: Look at every host, and decide
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: plan.yml

    # Even a skipped task costs a fork for each host. This costs none.
    - name: End here if all is well
      ansible.builtin.meta: end_play
      when: not etcd_certs_plan.pending

    - name: Carry the plan out
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: apply.yml

    - name: End here if one round was enough
      ansible.builtin.meta: end_play
      when: not etcd_certs_plan.again

    - name: Go on to the next round
      ansible.builtin.import_role:
        name: etcd_certs
        tasks_from: again.yml
