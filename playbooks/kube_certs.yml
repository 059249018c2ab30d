---
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Renew Kubernetes' certificates, and restart what still uses the old ones
  hosts: "{{ 'k8s_cluster' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  strategy: linear
  tags: kube-certs
  vars:
    clustercerts_own_play: true
  tasks:
    - name: Refuse to renew nothing
      ansible.builtin.fail:
        msg: "the group kube_control_plane has no hosts. hint: check its spelling in the inventory"
      when: not groups.kube_control_plane | default([])
      run_once: true # noqa: run-once[task]
      tags: ["{{ ['never'] if groups.kube_control_plane | default([]) else [] }}"]

    - name: Look at every host, and decide
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: plan.yml

    # Even a skipped task costs a fork for each host, and this costs none.
    - name: End here if nothing is due
      ansible.builtin.meta: end_play
      when: not kube_certs_plan.pending and lookup('summary_if_idle') == 'told'

    - name: Renew what is due
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: apply.yml

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
