---
etcd_systems_without_useradd: [Flatcar, Flatcar Container Linux by Kinvolk, ClearLinux]

# Kubespray's role reads a client's files even in check mode, which has not written them.
etcd_is_new_client: "{{ 'etcd' not in group_names and etcd_certs_request.certificates.node.serial_before | default(none) == '' }}"
