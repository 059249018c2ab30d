---
- name: Check that the checkout uses our etcd role
  hosts: all
  gather_facts: false
  strategy: linear
  any_errors_fatal: true
  tags: always
  tasks:
    # Inside a collection, Ansible finds Kubespray's role before it looks at the link.
    - name: Look for the link
      ansible.builtin.assert:
        that:
          - (clustercerts_checkout ~ '/playbooks/roles/etcd/tasks/main.yml') is file
          - "'/ansible_collections/' not in clustercerts_checkout"
        quiet: true
        fail_msg: |-
          refusing to run {{ clustercerts_checkout }}: it would make etcd's certificates with its own tasks
          hint: run `make install KUBESPRAY_DIR={{ clustercerts_checkout }}`; for the collection, leave kubespray_dir unset
      run_once: true # noqa: run-once[task]
