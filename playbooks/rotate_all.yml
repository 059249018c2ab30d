---
# One job, whose parts each half plans in turn. internal/job/whole.go says what they are.
- name: Read the inventory
  ansible.builtin.import_playbook: inventory.yml

- name: Find the job's record, or draft one
  hosts: "{{ 'k8s_cluster' if groups.kube_control_plane | default([]) else 'all' }}"
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Look at Kubernetes
      ansible.builtin.import_role: &kube
        name: kube_certs
        rolespec_validate: false
      vars:
        kube_certs_goal: rotate
        certs_job_part: look # noqa: var-naming[no-role-prefix]
        certs_job_secrets: "{{ kube_certs_join_secrets }}" # noqa: var-naming[no-role-prefix]

- name: Rehearse the rotation of etcd's CA
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Look at etcd
      ansible.builtin.import_role: &etcd
        name: etcd_certs
        rolespec_validate: false
      vars:
        etcd_certs_goal: rotate
        certs_job_part: look # noqa: var-naming[no-role-prefix]
        certs_job_record: "{{ hostvars[groups.kube_control_plane | first].certs_round.record | default('') }}" # noqa: var-naming[no-role-prefix]

    - name: Keep the record for the other parts
      ansible.builtin.set_fact:
        certs_job_record: "{{ certs_round.record }}"
      run_once: true # noqa: run-once[task]

- name: Rehearse the rotation of the key for encryption at rest
  hosts: kube_control_plane
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Look at what etcd holds
      ansible.builtin.import_role: *kube
      vars: { kube_certs_goal: encrypt, certs_job_part: open } # noqa: var-naming[no-role-prefix]

- name: Rehearse the rotation of Kubernetes' CAs, and store the record
  hosts: k8s_cluster
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Store the new keys
      ansible.builtin.import_role: *kube
      vars: { kube_certs_goal: rotate, certs_job_part: open } # noqa: var-naming[no-role-prefix]

- name: Replace the secrets with which nodes join
  hosts: kube_control_plane
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Replace them
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: join_secrets.yml
        rolespec_validate: false

- name: Replace etcd's CA and every key
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role: *etcd
      vars: { etcd_certs_goal: rotate, certs_job_part: replace } # noqa: var-naming[no-role-prefix]

- name: Replace Kubernetes' CAs, the service account key and every key under them
  hosts: k8s_cluster
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role: *kube
      vars: { kube_certs_goal: rotate, certs_job_part: replace } # noqa: var-naming[no-role-prefix]

- name: Have etcd's members note what is retired
  hosts: etcd:~^k8s_cluster$
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Close the job
      ansible.builtin.import_role: *etcd
      vars: { etcd_certs_goal: rotate, certs_job_part: close } # noqa: var-naming[no-role-prefix]

# Last, since until now an old login could have read the new key.
- name: Replace the key for encryption at rest
  hosts: kube_control_plane
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tasks:
    - name: Work in rounds until nothing is left
      ansible.builtin.import_role: *kube
      vars: { kube_certs_goal: encrypt, certs_job_part: replace } # noqa: var-naming[no-role-prefix]

- name: Show that the old credentials are refused, and what still works
  hosts: etcd:kube_control_plane
  gather_facts: false
  strategy: linear
  tasks:
    - name: Try them
      ansible.builtin.import_role:
        name: kube_certs
        tasks_from: retired.yml
        rolespec_validate: false

    - name: Summary
      ansible.builtin.import_role:
        name: cert_summary
        rolespec_validate: false
