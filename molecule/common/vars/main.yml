---
cert_dir: "{{ etcd_cert_dir | default('/etc/ssl/etcd/ssl') }}"
guest_dir: "{{ lookup('env', 'LAB_DIR') }}/guest"
# etcdctl takes its endpoint and the admin's files from the member's env file.
load_env: set -a && . {{ etcd_certs_env_dir | default('/etc') }}/etcd.env
etcdctl: "{{ bin_dir | default('/usr/local/bin') }}/etcdctl"
