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

# Any other way to restart or stop etcd would go round the gate.
- name: Check that this Kubespray restarts etcd only in ways that the shim takes over
  ansible.builtin.assert:
    that:
      - etcd_handlers == [] or etcd_taken_over is subset(etcd_handlers | map(attribute='name', default='') | list)
      - etcd_restart_handlers | map(attribute='name', default='') | list is subset(etcd_taken_over)
      - etcd_restart_handlers | selectattr('listen', 'defined') | list == []
      - etcd_other_files | select('search', etcd_restart_pattern) | list == []
      - etcd_v2_cleanup is not search(etcd_restart_pattern) or etcd_v2_cleanup is search("etcd_current_version != ''")
    fail_msg: >-
      the etcd role of {{ etcd_kubespray }} has changed so that it could restart etcd without the quorum gate.
      hint: use a release in docs/support.md, or run `make uninstall`
    quiet: true
  vars:
    etcd_upstream: "{{ etcd_kubespray }}/roles/etcd"
    etcd_restart_pattern: 'state\W+(restarted|stopped|reloaded)|systemctl\W+(restart|stop|kill)'
    etcd_taken_over: [Restart etcd, Restart etcd-events]
    etcd_handlers: "{{ query('file', *query('fileglob', etcd_upstream + '/handlers/main.yml')) | map('from_yaml') | flatten }}"
    etcd_restart_handlers: "{{ etcd_handlers | zip(etcd_handlers | map('to_json'))
      | selectattr('1', 'search', etcd_restart_pattern) | map('first') | list }}"
    etcd_v2_cleanup: "{{ query('file', *query('fileglob', etcd_upstream + '/tasks/clean_v2_store.yml')) | join }}"
    etcd_other_files: "{{ query('file', *query('fileglob', etcd_upstream + '/tasks/*.yml', etcd_upstream + '/handlers/*.yml')
      | reject('search', '/(handlers/main|clean_v2_store).yml$')) }}"
  run_once: true # noqa: run-once[task]
