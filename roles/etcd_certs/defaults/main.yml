---
# meta/argument_specs.yml describes every variable. Those not listed here have their default in the modules.

# Kubespray's default is true, which reissues everything on every run.
force_etcd_cert_refresh: false # noqa: var-naming[no-role-prefix]

etcd_certs_ca_cert: ""
etcd_certs_ca_key: ""
etcd_certs_ca_passphrase: ""
etcd_certs_sign_command: ""
etcd_certs_sign_dir: ""
etcd_certs_clients: []
etcd_certs_rotate_until: retire

# Set by the playbooks.
etcd_certs_goal: converge
