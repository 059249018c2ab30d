---
- name: Restart if it uses an old credential, {{ certs_round_label }}
  kube_restart:
    component: "{{ certs_round_restart.component }}"
    files: "{{ certs_round_restart.files }}"
    files_will_change: true
    recover: "{{ certs_round_restart.recover }}"
    replaces: "{{ certs_round_restart.replaces }}"
    expected: "{{ certs_round_restart.expected }}"
    peers: "{{ certs_round_restart.peers }}"
    port: "{{ certs_round_restart.port }}"
    allow_outage: "{{ certs_round_restart.allow_outage }}"
    backup_prefix: "{{ certs_round_restart.backup_prefix }}"
    etcdctl: "{{ certs_round_restart.etcdctl }}"
    crictl: "{{ certs_round_restart.crictl }}"
    new_pod: "{{ certs_round_restart.new_pod }}"
    kube_config_dir: "{{ certs_round_restart.kube_config_dir }}"
    kube_cert_dir: "{{ certs_round_restart.kube_cert_dir }}"
    kube_manifest_dir: "{{ certs_round_restart.kube_manifest_dir }}"
  delegate_to: "{{ certs_round_restart.host }}"
  when: certs_round_restart.wave == certs_round_wave
  # One host may run this for all, so its failure must stop the others too.
  any_errors_fatal: true
