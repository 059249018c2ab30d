---
# The installer runs this, and so does every run, because `git checkout` can change the release under the link.
- name: Check that this Kubespray has a shape that the shim knows
  ansible.builtin.assert:
    that:
      - etcd_kubespray_release is version('2.27', '>=')
      - etcd_cert_includes | map(attribute='include_tasks') | list == ['check_certs.yml', 'gen_certs_script.yml']
      - etcd_cert_includes | map(attribute='when', default='') | map('string') | reject('search', 'cert_management') | list == []
      - lookup('file', etcd_kubespray + '/playbooks/install_etcd.yml', errors='ignore') | string is search('role:\s+etcd\s')
    fail_msg: >-
      {{ etcd_kubespray }} (release {{ etcd_kubespray_release }}) is older than 2.27, or its etcd role has changed so that
      its certificate tasks may not be turned off. hint: use a release in docs/support.md, or run `make uninstall`
    quiet: true
  vars:
    etcd_kubespray_release: "{{ ((lookup('file', etcd_kubespray + '/galaxy.yml', errors='ignore') or '{}') | from_yaml).version | default('0') }}"
    etcd_cert_includes: "{{ lookup('file', etcd_kubespray + '/roles/etcd/tasks/main.yml') | from_yaml
      | selectattr('include_tasks', 'defined') | selectattr('include_tasks', 'search', 'cert') | list }}"
  run_once: true # noqa: run-once[task]
