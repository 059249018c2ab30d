---
# A host that fails stays in the play, and becomes a finding.
- name: Look at the certificates and the processes that use them
  cert_audit:
  ignore_unreachable: true
  failed_when: false
  changed_when: false
  register: cert_audit_survey

- name: Judge and report
  run_once: true # noqa: run-once[task]
  block:
    - name: Look at the members and control planes outside this play
      cert_audit:
      delegate_to: "{{ item }}"
      loop: "{{ cert_audit_trusted | reject('in', ansible_play_hosts_all) | list }}"
      register: cert_audit_others

    - name: Judge every host
      cert_report:
        groups: "{{ groups }}"
        surveys: "{{ dict(cert_audit_worker_surveys + cert_audit_trusted_surveys) }}"
        playbooks: "{{ cert_audit_playbooks }}"
      delegate_to: "{{ cert_audit_judge }}"
      register: cert_audit_report

    - name: Write the reports on the controller
      delegate_to: localhost
      become: false
      check_mode: false
      diff: false
      # The inventory's own values would reach localhost through the group all.
      vars:
        ansible_become: false
        ansible_connection: local
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      block:
        - name: Make the directory # noqa: risky-file-permissions (an existing one keeps its mode)
          ansible.builtin.file:
            path: "{{ cert_audit_dir }}"
            state: directory
          changed_when: false

        # Without the string filter, ansible-core before 2.19 may parse the JSON and write it anew.
        - name: Write the reports
          ansible.builtin.copy:
            content: "{{ cert_audit_report.files[item] | string }}"
            dest: "{{ cert_audit_dir }}/{{ item }}"
            mode: "0644"
          loop: [report.json, report.html, report.prom]
          changed_when: false

    - name: Give the verdict
      ansible.builtin.debug:
        msg: "{{ cert_audit_report.summary + ['Reports: ' ~ cert_audit_dir ~ '/report.{html,json,prom}'] }}"
      failed_when: cert_audit_report.verdict == 'critical'
