---
- name: Restart if it uses an old credential, {{ kube_certs_component }}
  kube_restart:
    component: "{{ kube_certs_component }}"
    files: "{{ kube_certs_host.restarts[kube_certs_component].files }}"
    recover: "{{ kube_certs_host.restarts[kube_certs_component].recover }}"
    replaces: "{{ kube_certs_host.restarts[kube_certs_component].replaces }}"
    files_will_change: true
    peers: "{{ kube_certs_host.peers }}"
    allow_outage: "{{ kube_certs_host.allow_outage }}"
    backup_prefix: "{{ kube_certs_host.backup_prefix }}"
    etcdctl: "{{ kube_certs_host.etcdctl }}"
    kube_config_dir: "{{ kube_certs_host.kube_config_dir }}"
    kube_cert_dir: "{{ kube_certs_host.kube_cert_dir }}"
    kube_manifest_dir: "{{ kube_certs_host.kube_manifest_dir }}"
  when: kube_certs_is_due | bool
  any_errors_fatal: true
