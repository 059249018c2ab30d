---
# Kubespray's defaults, for runs without Kubespray. They rank below every other
# variable, so Kubespray's own win wherever its roles are loaded.
# A template here may only be the bare name of another of these: the plugin fills them in without Jinja.
bin_dir: /usr/local/bin
cluster_name: cluster.local
dns_domain: "{{ cluster_name }}"
ipv4_stack: true
ipv6_stack: "{{ enable_dual_stack_networks }}"
enable_dual_stack_networks: false

kube_network_plugin: calico
calico_datastore: kdd
calico_cert_dir: /etc/calico/certs
cilium_deploy_additionally: false
cilium_cert_dir: /etc/cilium/certs

cert_management: script
certificates_duration: 36500
certificates_key_size: 2048

etcd_deployment_type: host
etcd_cluster_setup: true
etcd_config_dir: /etc/ssl/etcd
etcd_cert_dir: "{{ etcd_config_dir }}/ssl"
etcd_owner: etcd
etcd_cert_group: root
etcd_cert_alt_names:
  - etcd.kube-system.svc.{{ dns_domain }}
  - etcd.kube-system.svc
  - etcd.kube-system
  - etcd
etcd_cert_alt_ips: []
etcd_data_dir: /var/lib/etcd
etcd_events_data_dir: /var/lib/etcd-events
etcd_backup_prefix: /var/backups

kube_config_dir: /etc/kubernetes
kube_cert_dir: "{{ kube_config_dir }}/ssl"
kube_manifest_dir: "{{ kube_config_dir }}/manifests"
kube_apiserver_port: 6443
kube_encryption_resources: [secrets]
