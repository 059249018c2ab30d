---
# Every playbook starts with this. Import it in your own, before a play that uses our roles.
# The playbooks that run every day have their roles look beyond the run's hosts here, since a skipped task would cost them a fork.
- name: Read the inventory as Kubespray does
  # Ansible only warns about an inventory that it cannot read, and cron would take that for a pass.
  # Under --limit there may be no localhost to fail on.
  hosts: >-
    {{ undef(hint=none_in_limit) if cluster_has_hosts and limit_has_no_host
       else ('etcd:' if 'etcd' in groups else '') ~ '~' ~ cluster_groups if cluster_has_hosts
       else undef(hint=no_hosts) if ansible_limit | default('all') != 'all'
       else 'localhost' }}
  gather_facts: false
  strategy: linear
  tags: always
  vars:
    cluster_groups: ^(etcd|kube[-_](control_plane|master|node)|calico[-_]rr|k8s[-_]cluster)$
    cluster_has_hosts: "{{ groups | select('match', cluster_groups) | map('extract', groups) | select | list | length > 0 }}"
    # The lookup cannot read a limit that is in a file.
    limit_has_no_host: >-
      {{ ansible_limit | default('all') != 'all' and '@' not in ansible_limit
         and not query('inventory_hostnames', ansible_limit) | intersect(query('inventory_hostnames', '~' ~ cluster_groups)) }}
    none_in_limit: "no host of the cluster is within --limit. hint: name a member, a control plane or a worker"
    no_hosts: >-
      the inventory has no hosts in the groups etcd, kube_control_plane and kube_node.
      hint: name the file, as in -i inventory/mycluster/inventory.ini, since Ansible may skip inventory.ini in a directory;
      and see the warnings above
  tasks:
    - name: Add Kubespray's groups
      ansible.builtin.meta: end_batch
      when:
        - lookup('prepare_inventory') == 'ready' and cluster_has_hosts
        - certs_consults_for is undefined or lookup('anything_to_consult') == 'no'

    - name: Refuse to work on nothing
      ansible.builtin.fail:
        msg: "{{ no_hosts }}"
      when: not cluster_has_hosts
      run_once: true # noqa: run-once[task]

    - name: Look beyond the hosts of this run
      ansible.builtin.include_role: &consult
        name: "{{ certs_consulting }}"
        tasks_from: consult.yml
        apply:
          tags: always
      loop: "{{ certs_consults_for | default([]) if not certs_needs_facts else [] }}"
      loop_control:
        loop_var: certs_consulting
      run_once: true # noqa: run-once[task]

    - name: End here if no variable needs facts
      ansible.builtin.meta: end_batch
      when: not certs_needs_facts

    # What the silence of a host means is for the survey to say.
    - name: Gather the facts, whatever the cache holds
      gather_addresses:
      ignore_unreachable: true

    - name: Gather those of the members and control planes outside the limit # noqa: ignore-errors
      gather_addresses:
      delegate_to: "{{ item }}"
      delegate_facts: true
      loop: "{{ (groups.etcd | default([]) + groups.kube_control_plane | default([])) | unique | reject('in', ansible_play_hosts_all) | list }}"
      ignore_unreachable: true
      ignore_errors: true
      run_once: true # noqa: run-once[task]

    - name: Look beyond the hosts of this run, now that the facts are there
      ansible.builtin.include_role: *consult
      loop: "{{ certs_consults_for | default([]) }}"
      loop_control:
        loop_var: certs_consulting
      run_once: true # noqa: run-once[task]
