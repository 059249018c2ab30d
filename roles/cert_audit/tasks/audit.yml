---
# A host that fails stays in the play, and becomes a finding.
- name: Look at the certificates and the processes that use them
  certs_survey:
    of: audit
    objects: "{{ inventory_hostname in groups.get('kube_control_plane', [])[:1] }}"
  ignore_unreachable: true
  failed_when: false
  changed_when: false
  register: cert_audit_survey

- name: Judge and report
  run_once: true # noqa: run-once[task]
  block:
    - name: Judge every host, and write the reports
      certs_plan:
        of: audit
        groups: "{{ groups }}"
        surveys: "{{ dict(cert_audit_worker_surveys + cert_audit_trusted_surveys) }}"
        playbooks: "{{ cert_audit_playbooks }}"
        etcd_clients: "{{ etcd_certs_clients | default([]) }}"
        etcd_client_surveys: "{{ etcd_certs_client_surveys.results | default([]) | map(attribute='survey') | list }}"
        kubeconfigs: "{{ kube_certs_controller.survey | default('') }}"
        fail_on: "{{ cert_audit_fail_on }}"
        output_dir: "{{ cert_audit_dir }}"
      delegate_to: "{{ cert_audit_judge }}"
      register: cert_audit_report

    - name: Give the verdict
      ansible.builtin.debug:
        msg: "{{ cert_audit_report.summary + ['Reports: ' ~ cert_audit_dir ~ '/' ~ cert_audit_report.cluster ~ '/report.{html,json,prom}'] }}"
      failed_when: cert_audit_report.fails
