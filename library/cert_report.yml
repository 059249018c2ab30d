---
# Generated from the Go structs by `make generate`.
DOCUMENTATION:
  attributes:
    check_mode:
      description: Predicts its changes and makes none.
      support: full
    diff_mode:
      description: Shows nothing under --diff.
      support: none
  author: The clustercerts authors
  description:
    - The second step of the cert_audit role. It reads and changes nothing on its host, and returns the reports as text.
    - It succeeds whatever it finds. A host whose survey is missing or damaged is a finding.
  module: cert_report
  options:
    etcd_client_surveys:
      description: The result of etcd_survey for each of those.
      elements: str
      type: list
    etcd_clients:
      description: The declared clients of etcd.
      elements: dict
      suboptions:
        dir:
          description: Where the files and ca.pem go. By default that host's etcd_cert_dir.
          type: str
        host:
          description: Any host of the inventory.
          required: true
          type: str
        name:
          description: Its files are client-NAME.pem and client-NAME-key.pem, and its CN is etcd-client-NAME.
          required: true
          type: str
        owner:
          description: The user that reads them. By default etcd_owner.
          type: str
      type: list
    fail_on:
      choices:
        - critical
        - warning
        - never
      default: critical
      description: The verdict from which fails is true.
      type: str
    groups:
      description: Ansible's groups variable.
      type: dict
    kubeconfigs:
      description: From kubeconfig_survey.
      type: str
    output_dir:
      description: A directory on the controller, in which the action plugin writes the reports.
      type: str
    playbooks:
      description: The command up to a playbook's file name, with which the fixes start.
      type: str
    surveys:
      description: The survey from cert_audit, by host. Give those of all members and control planes.
      required: true
      type: dict
  short_description: Judge every host's certificates and render the reports
EXAMPLES: |
  - name: Judge
    clustercerts.kubespray.cert_report:
      groups: "{{ groups }}"
      surveys: "{{ dict(ansible_play_hosts_all | zip(ansible_play_hosts_all | map('extract', hostvars, ['looked', 'survey']))) }}"
    run_once: true
    register: report
RETURN:
  fails:
    description: Whether the verdict has reached fail_on. The task itself does not fail for it.
    returned: always
    type: bool
  files:
    description: The content of report.json, report.html and report.prom, by name.
    returned: always
    type: dict
  summary:
    description: The worst findings, in lines for a terminal.
    elements: str
    returned: always
    type: list
  verdict:
    description: ok, warning or critical.
    returned: always
    type: str
