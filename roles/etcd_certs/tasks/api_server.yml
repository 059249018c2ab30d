---
- name: Restart the API server on {{ etcd_certs_api_server.host }}
  kube_restart:
    component: kube-apiserver
    files: ["{{ etcd_certs_api_server.ca_file }}"]
    files_will_change: true
    peers: "{{ etcd_certs_api_server.peers }}"
    port: "{{ etcd_certs_api_server.port }}"
    kube_config_dir: "{{ etcd_certs_api_server.kube_config_dir }}"
    kube_cert_dir: "{{ etcd_certs_api_server.kube_cert_dir }}"
    kube_manifest_dir: "{{ etcd_certs_api_server.kube_manifest_dir }}"
    allow_outage: "{{ etcd_certs_api_server.allow_outage }}"
    recover: "{{ etcd_certs_goal == 'recover' }}"
  delegate_to: "{{ etcd_certs_api_server.host }}"
  # One host runs this for all, so its failure must stop the others too.
  any_errors_fatal: true
